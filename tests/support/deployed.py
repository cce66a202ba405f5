"""Runs the containers of docker-compose.yml or k8s/ as processes, since there is no engine.

Commands, variables, mounted files and health checks are the shipped ones. Only hosts, ports and
mount points are changed, to loopback and to folders of the test's own.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import yaml

from shunter.base.paths import cache_dir
from shunter.local import programs, servers
from shunter.local.supervisor import Child, Program, answers

from .servers import Local, new_folder
from .system import ROOT
from .waiting import wait_for

_PORTS = {"shunter": [8700], "nats": [4222, 6222, 8222], "valkey": [6379], "pgvector": [5432]}


@dataclass
class Container:
    name: str
    hosts: list[str]
    image: str
    argv: list[str]
    env: dict[str, str]
    mounts: dict[str, str | dict[str, str]]
    """By mount point: a volume's name, or files."""
    probe: list[str] | str
    """A command, or a URL."""
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def kind(self):
        return self.image.partition(":")[0].rpartition("/")[2]


def tool(package, *arguments, home, check=True):
    with ThreadPoolExecutor() as apart:  # The test may have an event loop of its own.
        folder = apart.submit(programs.installed, cache_dir(), package, print).result()
    program = folder / package.partition("=")[0]
    done = subprocess.run(
        [program, *arguments], cwd=ROOT, env={"HOME": home}, capture_output=True, text=True
    )
    assert not (check and done.returncode), done.stderr
    return done


def new_secrets(folder):
    """As the script writes them, but each starts as a number would, which NATS must not parse."""
    subprocess.run([ROOT / "deploy" / "new-secrets", file := folder / ".env"], check=True)
    file.write_text(re.sub(r"\b[0-9a-f]{3}([0-9a-f]{45})\b", r"12e\1", file.read_text()))
    return dict(line.split("=") for line in file.read_text().splitlines())


def compose(folder, *options, check=True):
    """With the variables in the folder's .env, and never the developer's own."""
    (folder / ".env").touch()
    files = ["--env-file", folder / ".env", "-f", "docker-compose.yml", *options]
    config = ["config", "--no-env-resolution", "--format=json"]
    done = tool("docker-compose=5", *files, *config, home=folder, check=check)
    return json.loads(done.stdout)["services"] if check else done


def of_compose(services, **scale):
    def mounted(volume):
        if volume["type"] == "volume":
            return volume["source"]
        return {file.name: file.read_text() for file in Path(volume["source"]).glob("*.*")}

    return [
        Container(
            f"{name}-{number}",
            [name],
            service["image"],
            service["command"] or [],
            service["environment"],
            {volume["target"]: mounted(volume) for volume in service.get("volumes", ())},
            [word.replace("$$", "$") for word in service["healthcheck"]["test"][1:]],
        )
        for name, service in services.items()
        for number in range(scale.get(name, 1))
    ]


def kustomize(folder, overlay):
    built = tool("kustomize=5", "build", f"k8s/overlays/{overlay}", home=folder)
    return list(yaml.safe_load_all(built.stdout))


def of_kind(objects, *kinds):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] in kinds}


def of_kubernetes(objects, secrets):
    return [
        _pod(objects, secrets, f"{name}-{number}", owner["spec"]["template"])
        for name, owner in of_kind(objects, "Deployment", "StatefulSet").items()
        for number in range(owner["spec"].get("replicas", 1))
    ]


def _pod(objects, secrets, name, template):
    labels, (container,) = template["metadata"]["labels"], template["spec"]["containers"]
    env, hosts = {}, []

    def expanded(text):
        return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)  # Only earlier ones.

    for variable in container["env"]:
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": "shunter", "key": key}}}:
                env[variable["name"]] = secrets[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                env[variable["name"]] = name
            case _:
                env[variable["name"]] = expanded(variable["value"])
    for service, about in of_kind(objects, "Service").items():
        if about["spec"]["selector"].items() <= labels.items():
            hosts += [service, f"{service}.shunter.svc", f"{name}.{service}.shunter.svc"]
    volumes = {}
    for volume in template["spec"].get("volumes", ()):
        match volume:
            case {"configMap": {"name": files}}:
                volumes[volume["name"]] = of_kind(objects, "ConfigMap")[files]["data"]
            case {"persistentVolumeClaim": {"claimName": claim}}:
                assert claim in of_kind(objects, "PersistentVolumeClaim")
                volumes[volume["name"]] = claim
    mounts = {
        mount["mountPath"]: volumes.get(mount["name"], f"{name}-{mount['name']}")
        for mount in container.get("volumeMounts", ())
    }
    match container["readinessProbe"]:
        case {"httpGet": {"path": path, "port": port}}:
            ports = {each["name"]: each["containerPort"] for each in container["ports"]}
            probe = f"http://127.0.0.1:{ports[port]}{path}"
        case other:
            probe = other["exec"]["command"]
    argv = [*map(expanded, [*container.get("command", ()), *container.get("args", ())])]
    return Container(name, hosts, container["image"], argv, env, mounts, probe, labels)


class Image:
    """What the Dockerfile would make: its files, its packages and its variables, and no more."""

    def __init__(self, folder):
        recipe = (ROOT / "Dockerfile").read_text()
        context, environment = folder / "context", folder / "venv"
        let_in = re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())
        for line in re.findall(r"(?m)^COPY (?!--from)(.+) \S+$", recipe):
            for source in line.split():
                assert source in let_in
                (context / source).parent.mkdir(parents=True, exist_ok=True)
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, context / source)
        venv.create(environment)
        (site,) = environment.glob("lib/*/site-packages")
        locked = set(
            re.findall(r"(?m)^([\w.-]+)==", (context / "requirements/run.txt").read_text())
        )
        _borrow(locked - set(re.findall(r"pip uninstall --yes (\S+)", recipe)), site)
        pip = [sys.executable, "-m", "pip", "--python", environment, "--quiet", "install"]
        subprocess.run(
            [*pip, "--no-deps", "--no-index", "--no-build-isolation", context], check=True
        )
        self.bin = environment / "bin"
        words = shlex.split(re.findall(r"(?m)^ENV (.+)", recipe)[-1])
        self.env = dict(word.split("=") for word in words)
        init, _, *self.entrypoint = json.loads(re.findall(r"(?m)^ENTRYPOINT (.+)", recipe)[0])
        assert init == "tini"


def _borrow(names, site):
    """Link these packages in from the tests' own environment, in place of a download."""
    for package in metadata.distributions():
        if re.sub(r"[._]", "-", package.name.lower()) in names:
            tops = {re.split("[/,]", line)[0] for line in package.read_text("RECORD").splitlines()}
            for top in tops - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))


class Host:
    """The machine that the containers run on."""

    def __init__(self, folder, image):
        self._folder, self._image = new_folder(folder), image
        self._addresses, self._ports, self._stops = {}, {}, []
        self._programs = [
            image.bin,
            programs.nats_server().parent,
            programs.valkey_bin(print),
            programs.postgres_bin(print),
        ]
        self.children, self.probes = {}, {}

    def run(self, containers, elsewhere):
        """`elsewhere` has the addresses of what the test serves itself."""
        self._addresses |= elsewhere
        for each in containers:
            ports = {port: self._folder.port(f"{each.name}-{port}") for port in _PORTS[each.kind]}
            self._ports[each.name] = ports
            for host in each.hosts:
                self._addresses |= {f"{host}:{old}": f"127.0.0.1:{ports[old]}" for old in ports}
        probes = {each.name: self._start(each) for each in containers}
        self.probes |= probes
        for name, probe in probes.items():
            if child := self.children.get(name):
                assert child.wait_until_ready(120), child.last_words()
            wait_for(probe)

    def local(self, text):
        """The text, with each address on loopback. One that nothing serves is an error."""
        address = r"(?<![\w.-])[a-z][\w.-]*:\d{4,5}(?!\w)"
        return re.sub(address, lambda found: self._addresses[found[0]], text)

    def close(self):
        for stop in reversed(self._stops):
            stop()

    def _start(self, container):
        ports, own = self._ports[container.name], self._folder.path / container.name
        places = {"/var/lib/shunter": own / "unmounted", "/home/shunter": own / "home"}
        for point, source in container.mounts.items():
            shared = isinstance(source, str)
            places[point] = self._folder.path / "volumes" / source if shared else own / point[1:]

        def inside(text):
            text = self.local(text).replace("0.0.0.0", "127.0.0.1")
            mine = rf"(^|(?<=127\.0\.0\.1:))({'|'.join(map(str, ports))})\b"
            text = re.sub(mine, lambda found: str(ports[int(found[2])]), text)
            points = rf"(^|(?<=\"))({'|'.join(places)})\b"
            return re.sub(points, lambda found: str(places[found[2]]), text)

        for point, place in places.items():
            place.mkdir(parents=True, exist_ok=True)
            if isinstance(files := container.mounts.get(point), dict):
                for name, text in files.items():
                    (place / name).write_text(inside(re.sub(r"(?m)^#.*", "", text)))
        argv, env = container.argv, container.env
        if container.kind == "shunter":
            argv, env = [*self._image.entrypoint, *argv], self._image.env | env
        argv, env = [*map(inside, argv)], {name: inside(value) for name, value in env.items()}
        env["HOME"] = str(places["/home/shunter"])
        env["PATH"] = os.pathsep.join(map(str, self._path(container)))

        def probe():
            if isinstance(container.probe, str):
                return answers(inside(container.probe))
            command = [*map(inside, container.probe)]
            done = subprocess.run(command, env=env, cwd=env["HOME"], capture_output=True)
            return done.returncode == 0

        if container.kind == "pgvector":
            self._start_postgres(container, ports[5432])
            return probe
        if container.kind == "valkey":
            argv += ["--bind", "127.0.0.1", "--port", str(ports[6379])]
        port = next(iter(ports.values()))
        program = Program(
            container.name, argv, lambda: servers.listens(port), env, options={"cwd": env["HOME"]}
        )
        self.children[container.name] = child = Child(program, self._folder.logs)
        self._stops += [child.finish, child.process.kill]
        return probe

    def _path(self, container):
        return [
            *(self._programs[:1] if container.kind == "shunter" else self._programs),
            os.defpath,
        ]

    def _start_postgres(self, container, port):
        """As the official image does: that user, that password, and a database of the same name."""
        assert container.env["POSTGRES_USER"] == "shunter"
        folder = new_folder(self._folder.path / "postgres")
        folder.write("secrets/postgres", container.env["POSTGRES_PASSWORD"])
        folder.write("ports/postgres", str(port))
        server = Local(servers.postgres(folder, print), folder)
        self._stops.append(server.stop)
        create = [self._programs[-1] / "createdb", f"--maintenance-db={server.url}", "shunter"]
        subprocess.run(create, env={}, check=True)
