"""The few calls to Kubernetes, which are all that the shipped Role allows."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from kubernetes.aio import client, config

from shunter.base.text import shortened
from shunter.config.coding import KubernetesConfig
from shunter_schemas import Json

from ..decide import broken

_OUTAGE_TRIES = 120
_REQUEST_SECONDS = 30.0
_LOG_SECONDS = 3600.0
_LOST = (aiohttp.ClientError, OSError)


class Cluster:
    """Every method waits out a short outage, and raises a Fault if it is refused."""

    def __init__(self, settings: KubernetesConfig) -> None:
        self._settings = settings
        self._namespace = settings.namespace
        self._api: Any = None

    async def create_job(self, job: Json) -> Json:
        """Or give the one that has its name."""
        create = client.BatchV1Api(
            await self._client()
        ).create_namespaced_job_without_preload_content
        while True:
            made = await self._call(create, self._namespace, job, expected=409)
            if found := made or await self.job(job["metadata"]["name"]):
                return found

    async def create_config_map(self, config_map: Json) -> None:
        core = client.CoreV1Api(await self._client())
        create = core.create_namespaced_config_map_without_preload_content
        await self._call(create, self._namespace, config_map, expected=409)

    async def job(self, name: str) -> Json | None:
        read = client.BatchV1Api(await self._client()).read_namespaced_job_without_preload_content
        return await self._call(read, name, self._namespace, expected=404)

    async def delete_job(self, name: str) -> None:
        batch = client.BatchV1Api(await self._client())
        delete = batch.delete_namespaced_job_without_preload_content
        # By default a Job's Pods would outlive it.
        await self._call(
            delete, name, self._namespace, propagation_policy="Background", expected=404
        )

    async def pod_of(self, job: Json) -> Json | None:
        listing = client.CoreV1Api(await self._client()).list_namespaced_pod_without_preload_content
        selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
        pods = await self._call(listing, self._namespace, label_selector=selector)
        return next(iter(pods["items"]), None) if pods else None

    async def log(self, pod: str, container: str, *, follow: bool) -> AsyncGenerator[bytes, None]:
        """From its start. Raises ConnectionError if it is known to have broken off."""
        core = client.CoreV1Api(await self._client())
        try:
            response: Any = await core.read_namespaced_pod_log_without_preload_content(
                pod, self._namespace, container, follow=follow, _request_timeout=_LOG_SECONDS
            )
            async with response:
                if response.status != 200:
                    raise ConnectionError(await response.text())
                async for chunk in response.content.iter_any():
                    yield chunk
        except _LOST as error:
            raise ConnectionError(error) from None

    async def close(self) -> None:
        if self._api:
            await self._api.close()

    async def _client(self) -> Any:
        """Only a named kubeconfig is read, so that a job never lands in the current context."""
        if self._api is None:
            configuration = client.Configuration()
            try:
                if file := self._settings.kubeconfig:
                    await config.load_kube_config(str(file), None, configuration, False)
                else:
                    config.load_incluster_config(configuration)
            except (config.ConfigException, OSError) as error:
                fix = "Outside a cluster, set coding.kubernetes.kubeconfig."
                raise broken("cluster", f"Kubernetes is not set up: {error} {fix}") from None
            self._api = self._api or client.ApiClient(configuration)
        return self._api

    async def _call(
        self, method: Callable[..., Awaitable[Any]], *arguments: Any, expected: int = 0, **more: Any
    ) -> Json | None:
        """None for the `expected` status."""
        for _ in range(_OUTAGE_TRIES):
            try:
                response = await method(*arguments, **more, _request_timeout=_REQUEST_SECONDS)
                problem = await response.text()
            except _LOST as error:
                problem = repr(error)
            else:
                if response.status == expected:
                    return None
                if response.ok:
                    return dict(json.loads(problem))
                if response.status < 500 and response.status != 429:
                    with suppress(ValueError, KeyError):
                        problem = json.loads(problem)["message"]
                    raise broken("cluster", f"Kubernetes refused: {shortened(problem, 1000)}")
            await asyncio.sleep(1)
        raise broken("cluster", f"Kubernetes does not answer: {shortened(problem, 1000)}")
