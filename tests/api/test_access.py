import pytest

from testbed.process import wait_for
from testbed.site import EVERY_RIGHT, reminder_path

WAKE = reminder_path("wake")
SCOPES = ("", "actors/Order/42/")
ROUTES = {
    ("get", "actorpools/reminders"): [("GET", WAKE)],
    ("list", "actorpools/reminders"): [
        *(("GET", f"{scope}{kind}") for scope in SCOPES for kind in ("reminders", "firings")),
        *(("GET", survey) for survey in ("forecast", "firings/outcomes", "firings/reasons")),
    ],
    ("update", "actorpools/reminders"): [
        ("PUT", WAKE),
        *(("POST", f"{WAKE}/{action}") for action in ("fire", "retry", "suspend", "resume")),
        *(("POST", f"{scope}firings/replay") for scope in SCOPES),
    ],
    ("delete", "actorpools/reminders"): [("DELETE", WAKE)],
    ("deletecollection", "actorpools/reminders"): [
        ("DELETE", f"{scope}{kind}") for scope in SCOPES for kind in ("reminders", "firings")
    ],
    ("get", "actorpools"): [("GET", "actors/Order/42"), ("GET", "pools/actors/table")],
    ("get", "actorpools/keys"): [("GET", "pools/actors/keys")],
    ("update", "actorpools/held"): [("POST", "held/adopt")],
    ("delete", "actorpools/held"): [("DELETE", "held")],
}


def statuses(site, token):
    headers = {"Authorization": f"Bearer {token}"}
    return {
        route: site.call(*route, headers=headers).status for routes in ROUTES.values() for route in routes
    }


def token_with(cluster, namespace, account, rules):
    cluster.grant(account, namespace, rules)
    return cluster.service_account_token(account, namespace, audiences=["reminders.dev"])


@pytest.mark.parametrize(("verb", "resource"), ROUTES)
def test_a_right_opens_its_routes_and_no_other(site, verb, resource):
    rule = {"apiGroups": ["reminders.dev"], "resources": [resource], "verbs": [verb]}
    token = token_with(site.cluster, site.namespace, f"{verb}-{resource.replace('/', '-')}", [rule])

    def opened():
        return [route for route, status in statuses(site, token).items() if status != 403]

    wait_for(lambda: opened() == ROUTES[verb, resource])


def test_a_token_for_one_namespace_can_do_nothing_in_another(site, namespace):
    token = token_with(site.cluster, namespace, "app", EVERY_RIGHT)
    assert set(statuses(site, token).values()) == {403}


def test_a_token_must_be_real_and_meant_for_this_service(site):
    for_the_api_server = site.cluster.service_account_token("app", site.namespace)
    for token in ("", "nonsense", site.token[:-4], for_the_api_server, site.cluster.token):
        assert set(statuses(site, token).values()) == {401}


@pytest.mark.parametrize("damage", ["\0", "x" * 100_000], ids=["a NUL", "too long"])
def test_a_malformed_header_is_refused_and_stays_out_of_the_log(site, damage):
    response = site.call("GET", WAKE, headers={"Authorization": f"Bearer s3cret{damage}"})
    assert response.status == 400
    assert "s3cret" not in site.operators[0].output()
    assert not site.operators[0].records(level="error")
