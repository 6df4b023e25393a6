"""What is valid in a site's rules, and yet may never take effect."""

from collectors.jobs.telling import kind_of
from collectors.logs.relevance import is_relevant
from triage.site import SiteRules


def cautions(site: SiteRules) -> list[str]:
    return [
        *(
            f"signature.{one.meaning.code}: agents send its example only if the kernel logs it as a warning or worse."
            for one in site.signatures.get("node", ())
            if not is_relevant(one.example, None)
        ),
        *(
            f"signature.{one.meaning.code}: agents send its example only among the last lines of a job that fails."
            for one in site.signatures.get("job", ())
            if not kind_of(one.example)
        ),
    ]
