"""Files and batches, in the form of OpenAI's protocol. Its times are seconds since 1970."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Model

BatchEndpoint: TypeAlias = Literal[
    "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses"
]
BatchStatus: TypeAlias = Literal[
    "validating", "failed", "in_progress", "completed", "cancelling", "cancelled"
]
_Metadata: TypeAlias = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16),
]


class ExpiresAfter(Model):
    """How long a file is kept."""

    seconds: Annotated[int, Field(ge=1)]


class FileView(Model):
    """A batch's input, its results or its errors."""

    id: str
    object: Literal["file"] = "file"
    filename: str
    purpose: Literal["batch", "batch_output"]
    bytes: int
    status: Literal["uploaded", "processed"] = "processed"
    created_at: int
    expires_at: int


class NewBatch(Model):
    """The body of `POST /v1/batches`."""

    input_file_id: Annotated[str, Field(max_length=100)]
    endpoint: BatchEndpoint
    """The route of the lines that name none."""
    completion_window: Annotated[str, Field(max_length=20)] = "24h"
    """It is only given back, as a batch runs for as long as it takes."""
    metadata: _Metadata | None = None
    output_expires_after: ExpiresAfter | None = None


class BadLine(Model):
    """A reason for which a batch's file can't be run."""

    code: str
    message: str
    line: int | None = None
    param: str | None = None


class BadLines(Model):
    """The first 100 faults of a file."""

    object: Literal["list"] = "list"
    data: tuple[BadLine, ...]


class RequestCounts(Model):
    """The lines of a batch."""

    total: int = 0
    completed: int = 0
    failed: int = 0

    @property
    def answered(self) -> int:
        return self.completed + self.failed


class BatchView(Model):
    """A file of model calls that run in the background."""

    id: str
    object: Literal["batch"] = "batch"
    endpoint: BatchEndpoint
    input_file_id: str
    completion_window: str
    metadata: dict[str, str] | None = None
    status: BatchStatus = "validating"
    request_counts: RequestCounts = RequestCounts()
    errors: BadLines | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    """This and the output file are set once the batch has ended, if they have any lines."""
    created_at: int
    in_progress_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None
    filename: str
    """The name of its input. This field and those below are Shunter's own."""
    caller: str
    seconds_left: float | None = None
    """An estimate, by the pace of its latest lines."""

    @property
    def is_open(self) -> bool:
        return self.status in ("validating", "in_progress", "cancelling")


class _List(Model):
    object: Literal["list"] = "list"
    first_id: str | None
    last_id: str | None
    has_more: bool


class FileList(_List):
    """A page of files. The next one is `after` its `last_id`."""

    data: tuple[FileView, ...]


class BatchList(_List):
    """A page of batches, the newest first. The next one is `after` its `last_id`."""

    data: tuple[BatchView, ...]
