import httpx
import pytest

from shunter.base.paths import cache_dir
from shunter.local import programs, servers
from shunter.local.supervisor import Program
from shunter.testing import Gate, Reply
from tests.support.scripts import simple
from tests.support.servers import Local, new_folder
from tests.support.stack import sse


@pytest.fixture
def nginx():
    return programs.installed(cache_dir(), "nginx", print).parent / "sbin" / "nginx"


@pytest.mark.slow
async def test_events_pass_a_default_nginx_while_the_task_runs(nginx, stack, tmp_path):
    await stack.run(simple(Reply("A mutex", gate=(gate := Gate()))))
    folder = new_folder(tmp_path / "nginx")
    port = folder.port("nginx")
    scratch = "".join(
        f"{kind}_temp_path {folder.path / kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = f"""
        user root root; daemon off; master_process off; pid {folder.path}/pid; events {{}}
        http {{ access_log off; {scratch}
          server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {stack.http.base_url}; }} }}
        }}
    """
    argv = [nginx, "-e", "stderr", "-c", folder.write("nginx.conf", config)]
    program = Program("nginx", argv, lambda: servers.listens(port))
    proxy = Local(servers.Server(program, f"http://127.0.0.1:{port}"), folder)
    try:
        http = httpx.AsyncClient(base_url=proxy.url, headers=stack.http.headers, trust_env=False)
        async with (
            http,
            sse(http, f"/v1/tasks/{await stack.submit()}/events", timeout=30) as frames,
        ):
            async for _, _, event in frames:
                if event["type"] == "llm.delta" and event["data"]["channel"] == "answer":
                    gate.open()  # A proxy that buffers would never let the task get past here.
        assert event["type"] == "task.completed"
    finally:
        proxy.remove()
