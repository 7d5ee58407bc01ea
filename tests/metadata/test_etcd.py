"""The etcd store against real etcd, and all that can happen to one."""

from base64 import b64encode
from contextlib import AsyncExitStack, aclosing, suppress

import httpx
import pytest
import trio
import trustme

from logbroker.metadata import etcd_watch
from logbroker.metadata.etcd import EtcdStore
from logbroker.metadata.etcd_gateway import EtcdConfig
from logbroker.metadata.store import CannotServe, StoreError
from tests.support.etcd import EtcdProcess, new_prefix
from tests.support.ports import free_ports
from tests.support.stores import changes_until, put, swap
from tests.support.waiting import wait_until

PASSWORD = "correct horse"


@pytest.fixture
async def connect():
    """Opens and loads a store. Those of one test share a prefix."""
    shared = new_prefix()
    async with AsyncExitStack() as stack:

        async def connect(endpoints, prefix=shared, **settings):
            store = await stack.enter_async_context(aclosing(EtcdStore(EtcdConfig(endpoints, prefix, **settings))))
            await store.load()
            return store

        yield connect


@pytest.fixture
def own_etcd(tmp_path):
    with EtcdProcess(tmp_path / "etcd") as running:
        yield running


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with EtcdProcess(tmp_path_factory.mktemp("three"), members=3) as running:
        yield running


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with EtcdProcess(tmp_path_factory.mktemp("guarded"), tls=True, password=PASSWORD) as running:
        yield running


def credentials(etcd):
    return {"ca": etcd.ca, "cert": etcd.cert, "key": etcd.key, "user": "root", "password": PASSWORD}


def follower_first(etcd):
    def leads(member):
        status = etcd.call("maintenance/status", member)
        return status["leader"] == status["header"]["member_id"]

    return sorted(etcd.members, key=leads)


async def eventually(call, *arguments):
    with trio.fail_after(30):
        while True:
            with suppress(StoreError):
                return await call(*arguments)
            await trio.sleep(0.05)


async def test_the_pages_of_a_listing_are_of_one_revision(etcd, connect, monkeypatch):
    reader, writer = await connect(etcd.endpoints), await connect(etcd.endpoints)
    first = await swap(writer, {}, dict.fromkeys("abcde", b"old"))
    send, later = httpx.AsyncClient.send, []

    async def write_after_a_page(client, request, **options):
        response = await send(client, request, **options)
        if b'"more"' in response.content and not later:
            later.append(await swap(writer, {}, {"a": b"new", "e": None}))
        return response

    with monkeypatch.context() as patch:
        patch.setattr(etcd_watch, "PAGE_KEYS", 2)
        patch.setattr(httpx.AsyncClient, "send", write_after_a_page)
        assert (await reader.load()).entries == dict.fromkeys("abcde", (b"old", first))
    assert await changes_until(reader, later[0]) == {"a": (b"new", later[0]), "e": (None, later[0])}


async def test_compacted_history_is_made_up_for_by_the_difference(etcd, connect):
    store = await connect(etcd.endpoints)
    await swap(store, {}, dict.fromkeys(["same", "changed", "deleted"], b"old"))
    await store.load()
    changed = await swap(store, {}, {"changed": b"new", "deleted": None, "brief": b"1"})
    last = await put(store, "brief", None)
    etcd.call("kv/compaction", revision=last, physical=True)
    assert await changes_until(store, last) == {"changed": (b"new", changed), "deleted": (None, last)}
    revision = await put(store, "next")
    assert await changes_until(store, revision) == {"next": (b"1", revision)}


async def test_prefixes_that_begin_alike_share_nothing(etcd, connect):
    stem = new_prefix()
    stores = {ending: await connect(etcd.endpoints, stem + ending) for ending in ("", "/", "/topics", "2")}
    revisions = {ending: await put(store, "topics/t", ending.encode()) for ending, store in stores.items()}
    for ending, store in stores.items():
        own = {"topics/t": (ending.encode(), revisions[ending])}
        assert await changes_until(store, revisions[ending]) == own
        assert (await store.load()).entries == own


async def test_proxy_variables_are_ignored(etcd, connect, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("no_proxy", "")
    assert await put(await connect(etcd.endpoints), "a")


async def test_only_a_key_that_is_kept_held_outlasts_its_lease_and_a_frozen_member(three, connect, nursery):
    frozen, *others = (members := follower_first(three))
    keeper, idler = await connect(tuple(m.url for m in members)), await connect(tuple(m.url for m in others))
    nursery.start_soon(keeper.keep_held)
    kept, dropped = await keeper.hold("kept", b"1", 0), await idler.hold("dropped", b"1", 0)
    await changes_until(keeper, dropped)
    frozen.freeze()
    try:
        assert list(await changes_until(keeper, dropped + 1)) == ["dropped"]
        again = await idler.hold("dropped", b"2", 0)
        assert (await keeper.load()).entries == {"kept": (b"1", kept), "dropped": (b"2", again)}
    finally:
        frozen.thaw()


async def test_a_watch_leaves_a_frozen_member_by_itself(three, connect):
    frozen, *others = (members := follower_first(three))
    reader, writer = await connect(tuple(m.url for m in members)), await connect((others[0].url,))
    await changes_until(reader, await put(writer, "a"))
    frozen.freeze()
    try:
        revision = await put(writer, "b")
        assert await changes_until(reader, revision) == {"b": (b"1", revision)}
    finally:
        frozen.thaw()


async def test_a_dead_member_costs_no_write_and_a_lost_majority_no_change(three, connect):
    dead, _, leader = members = follower_first(three)
    store = await connect(tuple(member.url for member in members))
    await changes_until(store, await put(store, "a"))
    dead.kill()
    second = await put(store, "b")
    leader.kill()
    with pytest.raises(StoreError):
        await store.load()
    three.start()
    third = await eventually(put, store, "c")
    assert await changes_until(store, third) == {"b": (b"1", second), "c": (b"1", third)}


async def test_a_swap_whose_reply_is_lost_is_not_said_to_have_failed(etcd, connect, monkeypatch):
    store, send = await connect(etcd.endpoints), httpx.AsyncClient.send

    async def lose_the_reply(client, request, **options):
        monkeypatch.undo()
        await send(client, request, **options)
        raise httpx.ReadError("reset")

    monkeypatch.setattr(httpx.AsyncClient, "send", lose_the_reply)
    with pytest.raises(StoreError, match="reset"):
        await swap(store, {"a": 0}, {"a": b"1"})
    assert list((await store.load()).entries) == ["a"]


async def test_an_etcd_that_is_not_there_is_no_reason_to_stop(connect):
    with pytest.raises(StoreError, match="connection refused"):
        await connect((f"http://127.0.0.1:{free_ports(1)[0]}",))


@pytest.mark.parametrize(
    ("writes_since", "cause"),
    [
        ([], "gone back from revision 4 to 2"),
        (["a", "a", "a"], "no longer holds what it held at revision 4"),
        (["b", "b", "b"], "no longer holds what it held at revision 4"),
    ],
)
async def test_a_restored_etcd_is_noticed_even_once_its_revision_has_caught_up(own_etcd, connect, writes_since, cause):
    store = await connect(own_etcd.endpoints)
    await put(store, "a")
    own_etcd.snapshot()
    await eventually(put, store, "a", b"2")
    await changes_until(store, await put(store, "lost"))
    own_etcd.restore()
    newcomer = await connect(own_etcd.endpoints)
    for key in writes_since:
        await put(newcomer, key)
    with pytest.raises(CannotServe, match=cause):
        await changes_until(store, 5)
    with pytest.raises(StoreError, match=cause):
        await put(store, "more")
    assert "more" not in (await newcomer.load()).entries


async def test_nothing_is_written_to_another_etcd_among_the_endpoints(etcd, own_etcd, connect):
    store = await connect(own_etcd.endpoints + etcd.endpoints)
    own_etcd.kill()
    with pytest.raises(StoreError):
        await put(store, "a")
    with pytest.raises(CannotServe, match="another etcd cluster"):
        await store.next_changes()
    assert (await (await connect(etcd.endpoints)).load()).entries == {}


async def test_tls_and_a_password_and_a_token_that_was_withdrawn(guarded, connect):
    store = await connect(guarded.endpoints, **credentials(guarded))
    guarded.call("auth/user/changepw", name="root", password=PASSWORD)
    assert (await changes_until(store, await store.hold("a", b"1", 0)))["a"].value == b"1"
    await store.release()


async def test_an_expired_token_is_replaced(tmp_path, connect):
    (secret := tmp_path / "secret").write_text("signing secret")
    tokens = ["--auth-token", f"jwt,priv-key={secret},sign-method=HS256,ttl=2s"]
    with EtcdProcess(tmp_path, arguments=tokens) as etcd:
        writer, reader = [await connect(etcd.endpoints, user="root", password=PASSWORD) for _ in range(2)]
        etcd.require_password(PASSWORD)
        await put(writer, "a")
        await reader.load()
        token = etcd.call("auth/authenticate", name="root", password=PASSWORD)["token"]
        with httpx.Client(headers={"Authorization": token}, trust_env=False) as http:
            read = f"{etcd.url}/v3/kv/range"
            wait_until(lambda: http.post(read, json={"key": "YQ=="}).status_code == 401, "a later token to expire")
        revision = await put(writer, "b")
        assert await changes_until(reader, revision) == {"b": (b"1", revision)}


async def test_a_user_needs_its_own_prefix_and_no_more(guarded, connect):
    keys = {"key": b64encode(b"ours:").decode(), "range_end": b64encode(b"ours;").decode()}
    guarded.call("auth/role/add", name="ours")
    guarded.call("auth/role/grant", name="ours", perm={"permType": "READWRITE", **keys})
    guarded.call("auth/user/add", name="ours", password=PASSWORD)
    guarded.call("auth/user/grant", user="ours", role="ours")
    login = credentials(guarded) | {"user": "ours"}
    store = await connect(guarded.endpoints, "ours", **login)
    held = await store.hold("a", b"2", await store.hold("a", b"1", 0))
    assert await changes_until(store, held) == {"a": (b"2", held)}
    await store.release()
    with pytest.raises(CannotServe, match="permission denied"):
        await connect(guarded.endpoints, "theirs", **login)


async def test_a_password_that_stops_working_later_is_an_outage(guarded, connect):
    guarded.call("auth/user/add", name="broker", password="old")
    guarded.call("auth/user/grant", user="broker", role="root")
    store = await connect(guarded.endpoints, **credentials(guarded) | {"user": "broker", "password": "old"})
    guarded.call("auth/user/changepw", name="broker", password="new")
    for _ in range(2):
        with pytest.raises(StoreError, match="authentication failed"):
            await put(store, "a")
    guarded.call("auth/user/changepw", name="broker", password="old")
    assert await put(store, "a")


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"password": "wrong horse"}, "authentication failed"),
        ({"user": None}, "user name is empty"),
        ({"ca": "stranger.pem"}, "TLS with .* failed: .*(issuer|signature)"),
        ({"cert": None, "key": None}, "TLS with .* failed: .*certificate"),
        ({"ca": "missing.pem"}, "cannot use .*missing.pem: No such file"),
        ({"key": "stranger.pem"}, "cannot use .*cert.pem with .*stranger.pem: not the PEM"),
    ],
)
async def test_wrong_credentials_stop_the_start(guarded, connect, tmp_path, mistake, cause):
    trustme.CA().cert_pem.write_to_path(tmp_path / "stranger.pem")
    mistake = {name: tmp_path / value if str(value).endswith(".pem") else value for name, value in mistake.items()}
    with pytest.raises(CannotServe, match=cause) as refusal:
        await eventually(lambda: connect(guarded.endpoints, **credentials(guarded) | mistake))
    assert "horse" not in f"{refusal.value} {refusal.value.advice}"


async def test_the_peer_port_is_not_the_gateway(etcd, connect):
    arguments = etcd.members[0].arguments
    with pytest.raises(CannotServe, match="does not answer as etcd's JSON gateway"):
        await connect((arguments[arguments.index("--listen-peer-urls") + 1],))
