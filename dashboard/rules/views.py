from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from dashboard.access.models import Role
from dashboard.access.roles import role_required
from dashboard.rules.cautions import cautions
from dashboard.rules.models import RuleFile, apply_rules, site_text
from dashboard.rules.rehearsal import PATIENCE_S, rehearse
from triage.site import BadRules, read_rules

ROWS_SHOWN = 300
_EXAMPLE = """[automation]
act = ["gpu.fault", "gpu.memory"]
ask = ["gpu", "host"]

[xid.94]
action = "drain_node\""""


class RulesForm(forms.Form):
    text = forms.CharField(
        label="Rules, in TOML",
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 16, "class": "code", "spellcheck": "false", "placeholder": _EXAMPLE}),
    )
    days = forms.FloatField(label="Days to rehearse", min_value=0.01, max_value=400, initial=7)
    note = forms.CharField(label="Why they change", max_length=2000, required=False)

    def clean_text(self) -> str:
        text: str = self.cleaned_data["text"]
        try:
            self.rules = read_rules(text)
        except BadRules as error:
            raise forms.ValidationError("%(error)s", params={"error": error}) from None
        return text


@role_required(Role.ADMIN)
def rules(request: HttpRequest) -> HttpResponse:
    form = RulesForm(request.POST or None, initial={"text": site_text()})
    context: dict[str, object] = {"form": form, "current": RuleFile.objects.first()}
    if form.is_valid() and "apply" in request.POST:
        is_new = apply_rules(form.cleaned_data["text"], request.user.get_username(), form.cleaned_data["note"])
        messages.success(request, "The rules are in force." if is_new else "These rules were in force already.")
        for caution in cautions(form.rules):
            messages.warning(request, caution)
        return redirect("rules")
    if form.is_valid():
        found = rehearse(form.rules, form.cleaned_data["days"], timezone.now(), PATIENCE_S)
        rows = sorted(found.incidents, key=lambda one: one.change == "same")
        context |= {"rehearsal": found, "rows": rows[:ROWS_SHOWN], "more": len(rows[ROWS_SHOWN:])}
    return render(request, "rules/rules.html", context)
