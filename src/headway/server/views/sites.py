"""Building what users see of sites and pilots."""

from collections import Counter

from headway import text
from headway.core.queries import Pilot, Queries, SiteStatus
from headway.model.views import CredentialInfo, PilotInfo, SiteInfo, StoryLine, moment


def site_info(queries: Queries, status: SiteStatus, now: float) -> SiteInfo:
    site, record = status.site, status.record
    pilots, skipped, health = queries.pilots_at(site.name), status.skipped(now), status.health(now)
    state = health.state
    reason = text.describe_trouble(health.trouble) if health.trouble else None
    code = health.trouble.code if health.trouble else None
    if queries.cluster_closed:
        state, reason, code = "suspended", "The cluster is stopped.", "cluster_stopped"
    credentials = [
        CredentialInfo(
            name=name,
            pilots=sum(pilot.credential.name == name for pilot in pilots),
            user=record.in_use.get(name),
            expires=moment(validity.expires),
            problem=text.describe_transition(skipped[name]) if name in skipped else None,
        )
        for name, validity in record.validity.items()
    ]
    retries = [backoff.retry_at for backoff in record.backoffs]
    retries += (limit.retry_at for limit in record.limits.values() if not limit.room)
    retry_at = min((at for at in retries if at > now), default=None)
    if code == "login_refused":
        retry_at = None
    return SiteInfo(
        name=site.name,
        kind=site.kind,
        state=state,
        reason=reason,
        reason_code=code,
        retry_at=moment(retry_at),
        pilots=Counter(pilot.state for pilot in pilots),
        max_pilots=site.most_pilots,
        cpus=site.cpus,
        memory=site.memory,
        gpus=site.gpus,
        lifetime=site.lifetime,
        credential_policy=site.credential_policy,
        credentials=credentials,
    )


def pilot_info(pilot: Pilot, warnings: list[str] | None = None) -> PilotInfo:
    return PilotInfo(
        id=pilot.id,
        site=pilot.site.name,
        state=pilot.state,
        credential=pilot.credential.name or None,
        batch_id=pilot.batch_id,
        reason=text.describe_transition(pilot.reason),
        reason_code=pilot.reason.code,
        user=pilot.user,
        worker=None if pilot.joined is None else pilot.name,
        submitted=moment(pilot.asked),
        ended=moment(pilot.since if pilot.state.over else None),
        story=[
            StoryLine(moment(at), text.describe_transition(step), step.code)
            for at, step in pilot.story
        ],
        warnings=warnings or [],
    )
