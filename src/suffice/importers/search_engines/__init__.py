"""The importers for learning-to-rank models of Solr, Elasticsearch, OpenSearch and RankLib."""
