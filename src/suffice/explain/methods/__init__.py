"""The explanation methods. Each works on any `ExplanationProblem`."""
