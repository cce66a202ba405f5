# Junie, whose package downloads the program as it installs. Any ACP agent's image needs python3 with the ACP library.
FROM node:22-bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git procps python3-venv unzip \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/acp \
    && /opt/acp/bin/pip install --no-cache-dir agent-client-protocol==1.1.0
ENV PATH=/opt/acp/bin:$PATH
# It installs into the home folder, which in a Job is an empty volume.
ENV JUNIE_DATA=/opt/junie/.local/share/junie PATH=/opt/junie/.local/bin:$PATH
RUN HOME=/opt/junie npm install --global --no-audit --no-fund @jetbrains/junie@3110.7.0
USER 1000
