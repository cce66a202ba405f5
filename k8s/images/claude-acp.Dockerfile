# Claude Code over ACP. Any ACP agent's image needs python3 with the ACP library.
FROM node:22-bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git procps python3-venv unzip \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/acp \
    && /opt/acp/bin/pip install --no-cache-dir agent-client-protocol==1.1.0
ENV PATH=/opt/acp/bin:$PATH
RUN npm install --global --no-audit --no-fund --ignore-scripts @agentclientprotocol/claude-agent-acp@0.49.0
USER 1000
