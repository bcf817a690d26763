# What type checkers see of the lazy exports. A test holds it equal to `__all__`.
from relaycli.config.schema import CompositeProfile as CompositeProfile
from relaycli.config.schema import ModelProfile as ModelProfile
from relaycli.conformance.contract import (
    PhysicalBatchConformanceReport as PhysicalBatchConformanceReport,
)
from relaycli.conformance.contract import RuntimeConformanceReport as RuntimeConformanceReport
from relaycli.conformance.contract import (
    check_physical_batch_conformance as check_physical_batch_conformance,
)
from relaycli.conformance.contract import check_runtime_conformance as check_runtime_conformance
from relaycli.core.codes import ModelInvocationErrorCode as ModelInvocationErrorCode
from relaycli.core.digest import canonical_json as canonical_json
from relaycli.core.digest import invocation_digest as invocation_digest
from relaycli.core.errors import AllCandidatesFailedError as AllCandidatesFailedError
from relaycli.core.errors import CassetteError as CassetteError
from relaycli.core.errors import IncompleteAnswerError as IncompleteAnswerError
from relaycli.core.errors import ModelInvocationError as ModelInvocationError
from relaycli.core.errors import ProviderUnavailableError as ProviderUnavailableError
from relaycli.core.errors import RelayError as RelayError
from relaycli.core.errors import ReplayMissError as ReplayMissError
from relaycli.core.errors import RequestCancelledError as RequestCancelledError
from relaycli.core.errors import RequestTimeoutError as RequestTimeoutError
from relaycli.core.errors import UsageError as UsageError
from relaycli.core.file_part import FilePart as FilePart
from relaycli.core.outcomes import FulfilledOutcome as FulfilledOutcome
from relaycli.core.outcomes import ModelBatchInvocationOutcome as ModelBatchInvocationOutcome
from relaycli.core.outcomes import ModelInvocationFailure as ModelInvocationFailure
from relaycli.core.outcomes import RejectedOutcome as RejectedOutcome
from relaycli.core.runtime import BatchModelRuntime as BatchModelRuntime
from relaycli.core.runtime import CancelToken as CancelToken
from relaycli.core.runtime import ModelInvocationOptions as ModelInvocationOptions
from relaycli.core.runtime import ModelRuntime as ModelRuntime
from relaycli.core.types import Citation as Citation
from relaycli.core.types import InvocationReplayRecord as InvocationReplayRecord
from relaycli.core.types import JsonSchema as JsonSchema
from relaycli.core.types import ModelInvocationRequest as ModelInvocationRequest
from relaycli.core.types import ModelInvocationResult as ModelInvocationResult
from relaycli.core.types import ModelMessage as ModelMessage
from relaycli.core.types import ModelMessageContentPart as ModelMessageContentPart
from relaycli.core.types import ModelRuntimeCapabilities as ModelRuntimeCapabilities
from relaycli.core.types import ModelSource as ModelSource
from relaycli.core.types import ModelTool as ModelTool
from relaycli.core.types import ModelToolCall as ModelToolCall
from relaycli.core.types import ModelToolChoice as ModelToolChoice
from relaycli.core.types import ModelUsage as ModelUsage
from relaycli.core.types import Sampling as Sampling
from relaycli.core.types import TextPart as TextPart
from relaycli.core.types import ToolCallPart as ToolCallPart
from relaycli.core.types import ToolResultPart as ToolResultPart
from relaycli.engine.recipe import Recipe as Recipe
from relaycli.engine.recipe import recipe as recipe
from relaycli.engine.results import SendResult as SendResult
from relaycli.engine.results import Shortfall as Shortfall
from relaycli.engine.results import StepResult as StepResult
from relaycli.engine.runner import Runner as Runner
from relaycli.engine.runner import send as send
from relaycli.engine.session_options import SessionOptions as SessionOptions
from relaycli.engine.session_options import StopCondition as StopCondition
from relaycli.engine.session_options import step_count_is as step_count_is
from relaycli.engine.tools.base import DiscoverableTool as DiscoverableTool
from relaycli.engine.tools.base import ToolError as ToolError
from relaycli.engine.tools.command import command_tool as command_tool
from relaycli.engine.tools.function import function_tool as function_tool
from relaycli.engine.tools.mcp import mcp_tools as mcp_tools
from relaycli.evals.scores import EvalScore as EvalScore
from relaycli.models.backends.anthropic import create_anthropic_runtime as create_anthropic_runtime
from relaycli.models.backends.catalog import MODEL_RUNTIME_PROFILES as MODEL_RUNTIME_PROFILES
from relaycli.models.backends.catalog import (
    create_model_runtime_profile as create_model_runtime_profile,
)
from relaycli.models.backends.catalog import (
    parse_model_runtime_profile as parse_model_runtime_profile,
)
from relaycli.models.backends.fake import FakeModelRuntime as FakeModelRuntime
from relaycli.models.backends.harness.claude_code import (
    create_claude_code_codec as create_claude_code_codec,
)
from relaycli.models.backends.harness.claude_code import (
    create_claude_code_runtime as create_claude_code_runtime,
)
from relaycli.models.backends.harness.codex import create_codex_codec as create_codex_codec
from relaycli.models.backends.harness.codex import create_codex_runtime as create_codex_runtime
from relaycli.models.backends.harness.opencode import create_opencode_codec as create_opencode_codec
from relaycli.models.backends.harness.opencode import (
    create_opencode_runtime as create_opencode_runtime,
)
from relaycli.models.backends.harness.transport import ProcessInvocation as ProcessInvocation
from relaycli.models.backends.harness.transport import ProcessOutput as ProcessOutput
from relaycli.models.backends.harness.transport import ProcessRuntimeCodec as ProcessRuntimeCodec
from relaycli.models.backends.harness.transport import (
    create_process_runtime as create_process_runtime,
)
from relaycli.models.backends.provider import Provider as Provider
from relaycli.models.backends.settings import ProviderSettings as ProviderSettings
from relaycli.models.layers.availability import with_availability_cache as with_availability_cache
from relaycli.models.layers.queue import ProviderQueue as ProviderQueue
from relaycli.project.blocking import apply as apply
from relaycli.project.blocking import run_sync as run_sync
from relaycli.project.project import Project as Project
from relaycli.runs.output.outcomes import RowOutcome as RowOutcome
from relaycli.store.cassette import Cassette as Cassette
from relaycli.store.memory import RecordingModelRuntime as RecordingModelRuntime
from relaycli.store.memory import ReplayModelRuntime as ReplayModelRuntime
from relaycli.store.verify import read_records as read_records

__version__: str
