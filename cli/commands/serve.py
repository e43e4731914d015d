"""`gramshard serve`."""

from ipaddress import ip_address
from typing import Annotated, Any

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import note
from gramshard.runtime.messages import counted
from gramshard.schemas.settings import TransformSettings
from gramshard.serving.settings import ServeSettings


@flags.with_flags(TransformSettings, common="transform")
def serve(
    model: flags.PredictorArgument,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in."),
    ] = ServeSettings.host,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65_535, help="The port, or 0 for any free one.")
    ] = ServeSettings.port,
    workers: Annotated[
        int, typer.Option(metavar="N", min=1, help="Processes, each with a copy of the model.")
    ] = ServeSettings.workers,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name by which clients call the server. Repeatable."),
    ] = None,
    max_body_bytes: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**30, help="The largest request to accept.")
    ] = ServeSettings.max_body_bytes,
    max_texts: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**30, help="The most texts in one request.")
    ] = ServeSettings.max_texts,
    threshold: flags.ThresholdOption = None,
    code: flags.CodeOption = None,
    device: flags.DeviceOption = "auto",
    **given: Any,
) -> None:
    """Serve predictions over HTTP, and pick up the model whenever it is retrained."""
    from gramshard.serving import supervisor

    def announce(address: str, port: int) -> None:
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        note(f"Serving {model} at {url} with {counted(workers, 'worker')}. See {url}/docs", "bold")
        if not ip_address(address).is_loopback:
            note("Anyone who can reach this address can call it, with no password.", "yellow")

    settings = ServeSettings(
        model=model,
        host=host,
        port=port,
        workers=workers,
        allowed_hosts=tuple(allowed_host or ()),
        max_body_bytes=max_body_bytes,
        max_texts=max_texts,
        threshold=threshold,
        code=code,
        device=device,
        transform=given["transform"],
    )
    supervisor.serve(settings, announce)
    note("Stopped.")
