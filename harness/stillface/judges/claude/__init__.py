"""Claude as judge, coder and rewriter. The SDK is imported only when an answer has to be bought."""

from stillface.judges.claude.client import Claude
from stillface.judges.claude.roles import ClaudeJudge, ClaudeRewriter
from stillface.judges.claude.spending import Budget

__all__ = ["Budget", "Claude", "ClaudeJudge", "ClaudeRewriter"]
