// The reviewer's decisions, in the format of the review file (reports/review.py). No DOM access.
class Review {
  constructor(emptyReview) {
    this.data = emptyReview;
    this.findings = emptyReview.findings;
    this.byId = new Map(this.findings.map((finding) => [finding.id, finding]));
    const { source, model, findings_sha256 } = emptyReview;
    this.storageKey = ["streamseg-review", source.fingerprint ?? source.name, model.sha256, findings_sha256].join();
  }

  getStatus(finding) {
    return finding.merged_into === null ? (finding.decision ?? "undecided") : "merged";
  }

  hasChanges() {
    const isChanged = (finding) => finding.note || this.getStatus(finding) !== "undecided";
    return this.data.missed.length > 0 || this.data.caecum_seconds !== null || this.findings.some(isChanged);
  }

  decide(finding, decision) {
    Object.assign(finding, { decision, merged_into: null });
  }

  // Merged findings take their target's decision. A target is never merged itself, so there are no chains.
  merge(finding, targetId) {
    const target = this.byId.get(targetId);
    if (!target) throw new Error(`there is no finding ${targetId}`);
    const rootId = target.merged_into ?? target.id;
    if (rootId === finding.id) throw new Error("a finding cannot be merged into itself");
    for (const other of this.findings) {
      if (other === finding || other.merged_into === finding.id) Object.assign(other, { decision: null, merged_into: rootId });
    }
  }

  // Replace the decisions with those of a review file. Throws the cause, and changes nothing, if it is invalid.
  load(text) {
    const require = (condition, cause) => {
      if (!condition) throw new Error(cause);
    };
    let loaded;
    try {
      loaded = JSON.parse(text);
    } catch (error) {
      throw new Error(`it is not valid JSON (${error.message})`);
    }
    const { format, format_version, source, model, findings_sha256 } = this.data;
    require(loaded?.format === format, "it is not a streamseg review");
    require(loaded.format_version === format_version, `its format_version is ${loaded.format_version}, and this report reads ${format_version}`);
    require(loaded.source && loaded.model, "it is damaged: source or model is missing");
    const identify = ({ fingerprint, name }) => fingerprint ?? name;
    require(identify(loaded.source) === identify(source), `it is the review of another video (${loaded.source.name})`);
    require(loaded.model.sha256 === model.sha256, `it was made with another model (${loaded.model.name})`);
    require(loaded.findings_sha256 === findings_sha256, "it is from a run with other findings; use the report of that run");

    const { findings, missed, caecum_seconds } = loaded;
    const isTime = (value) => Number.isFinite(value) && value >= 0;
    const hasSameIds = findings?.length === this.findings.length && this.findings.every(({ id }, index) => findings[index]?.id === id);
    require(Array.isArray(findings) && hasSameIds, "it is damaged: findings are missing");
    const rootIds = new Set(findings.filter((finding) => finding.merged_into === null).map((finding) => finding.id));
    for (const { id, decision, merged_into, note } of findings) {
      const isValid = [null, "accepted", "rejected"].includes(decision) && typeof note === "string";
      require(isValid && rootIds.has(merged_into === null ? id : merged_into), `it is damaged: finding ${id} is invalid`);
    }
    require(Array.isArray(missed) && missed.every((flag) => isTime(flag?.seconds) && typeof flag.note === "string"), "it is damaged: missed is invalid");
    require(caecum_seconds === null || isTime(caecum_seconds), "it is damaged: caecum_seconds is invalid");

    findings.forEach(({ decision, merged_into, note }, index) => Object.assign(this.findings[index], { decision, merged_into, note }));
    Object.assign(this.data, { caecum_seconds, missed: missed.map(({ seconds, note }) => ({ seconds, note })) });
  }
}
