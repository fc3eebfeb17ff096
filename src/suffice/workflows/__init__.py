"""Operations above single questions: batches, audits, verification and workspaces."""
