"""One large graph from Parquet files to embeddings, beside a graph a tenth its size."""
