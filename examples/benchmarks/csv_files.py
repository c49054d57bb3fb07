"""Every run and the statistics as CSV, with columns of your own."""

import kerntally
import torch


@kerntally.experimental.collect(scope="once")
def torch_version() -> str:
    return str(torch.__version__)


@kerntally.analyze.kernel(
    configs=[(1024, 1024), (4096, 256)],
    runs=5,
    output_csv=True,
    output_prefix="results/",
    info_collectors=[torch_version, ("elements", lambda rows, columns: rows * columns, "config")],
)
def transposing(rows: int, columns: int) -> None:
    x = torch.randn(rows, columns, device="cuda")
    with kerntally.annotate("transpose"):
        x.T.contiguous()


print(transposing().to_dataframe().T)
