# Claude Code. Add the project's own tools, so that it can run the tests.
FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends git procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /home/agent agent
RUN pip install --no-cache-dir claude-agent-sdk==0.2.205 \
    && ln -s /usr/local/lib/python3.12/site-packages/claude_agent_sdk/_bundled/claude /usr/local/bin
USER 1000
