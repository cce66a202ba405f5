# Aider. Add the project's own tools, so that it can run the tests.
FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /home/agent agent
RUN pip install --no-cache-dir aider-chat==0.86.2
USER 1000
