"""`reminders doctor`. checks.py lists the checks, and runs them."""

import typer

from reminders.cli.doctor.checks import run_checks
from reminders.cli.options import AllNamespaces, Output, ServiceId, echo_document
from reminders.cli.remote.session import Session, connected
from reminders.cli.terminal import table
from reminders.stores.base import DEFAULT_SERVICE_ID


@connected
async def doctor(
    session: Session,
    everywhere: AllNamespaces = False,
    service_id: ServiceId = DEFAULT_SERVICE_ID,
    output: Output = None,
) -> None:
    """Check the CRDs, rights, store, Leases, clocks and pools, and say what to do."""
    findings = await run_checks(session, everywhere=everywhere, service_id=service_id)
    if not echo_document({"items": findings}, output):
        rows = [("CHECK", "RESULT", "FINDING")]
        for each in findings:
            rows += [
                (each.check, each.result, each.message),
                *(("", "", f"  {line}") for line in each.advice),
            ]
        typer.echo(table(rows))
    if any(each.result == "failed" for each in findings):
        raise typer.Exit(1)
