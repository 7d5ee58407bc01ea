"""Our own calls behind `lb backup`."""

from logbroker.partition.folder import PartitionId
from logbroker.server.access import rules
from logbroker.server.call import Call, OwnRoute
from logbroker.wire.acls import Operation
from logbroker.wire.backup_calls import BeginCut, CompareTip, CutLogs, EndCut, ReadCut, ReadMetadata, ResumeCommits
from logbroker.wire.own import OwnResponse, respond


async def read_metadata(call: Call, body: ReadMetadata) -> OwnResponse:
    return respond(await call.cuts.metadata())


async def begin(call: Call, body: BeginCut) -> OwnResponse:
    call.audit("began a backup")
    await call.cuts.begin(body.token)
    return respond(None)


async def cut(call: Call, body: CutLogs) -> OwnResponse:
    return respond(await call.cuts.cut(body.token, body.stage))


async def resume_commits(call: Call, body: ResumeCommits) -> OwnResponse:
    call.cuts.resume_commits(body.token)
    return respond(None)


async def compare(call: Call, body: CompareTip) -> OwnResponse:
    return respond(await call.cuts.compare(body.token, PartitionId(body.topic_id, body.index), body.tip))


async def read(call: Call, body: ReadCut) -> OwnResponse:
    stretch, batches = await call.cuts.read(body.token, PartitionId(body.topic_id, body.index), body.offset)
    response = respond(stretch)
    if batches:
        response.batches.append(memoryview(batches))
    return response


async def end(call: Call, body: EndCut) -> OwnResponse:
    call.cuts.end(body.token)
    return respond(None)


_ADMIN = rules.cluster(Operation.ALTER)  # A backup has every record and credential. Such a user can grant itself those.
OWN_ROUTES = [
    OwnRoute(ReadMetadata, read_metadata, _ADMIN),
    OwnRoute(BeginCut, begin, _ADMIN),
    OwnRoute(CutLogs, cut, _ADMIN),
    OwnRoute(ResumeCommits, resume_commits, _ADMIN),
    OwnRoute(CompareTip, compare, _ADMIN),
    OwnRoute(ReadCut, read, _ADMIN),
    OwnRoute(EndCut, end, _ADMIN),
]
