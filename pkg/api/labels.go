package api

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kyverno's labels on targets and sources.
const (
	ManagedByLabel = "app.kubernetes.io/managed-by"
	ManagedByValue = "kyverno"

	GenerateLabelPrefix   = "generate.kyverno.io/"
	PolicyNameLabel       = GenerateLabelPrefix + "policy-name"
	PolicyNamespaceLabel  = GenerateLabelPrefix + "policy-namespace"
	RuleNameLabel         = GenerateLabelPrefix + "rule-name"
	TriggerGroupLabel     = GenerateLabelPrefix + "trigger-group"
	TriggerVersionLabel   = GenerateLabelPrefix + "trigger-version"
	TriggerKindLabel      = GenerateLabelPrefix + "trigger-kind"
	TriggerNamespaceLabel = GenerateLabelPrefix + "trigger-namespace"
	TriggerNameLabel      = GenerateLabelPrefix + "trigger-name"
	TriggerUIDLabel       = GenerateLabelPrefix + "trigger-uid"
	SourceGroupLabel      = GenerateLabelPrefix + "source-group"
	SourceVersionLabel    = GenerateLabelPrefix + "source-version"
	SourceKindLabel       = GenerateLabelPrefix + "source-kind"
	SourceNamespaceLabel  = GenerateLabelPrefix + "source-namespace"
	SourceUIDLabel        = GenerateLabelPrefix + "source-uid"
	CloneSourceLabel      = GenerateLabelPrefix + "clone-source"
)

// Kyverno's marks for expiry and reporting.
const (
	TTLLabel              = "cleanup.kyverno.io/ttl"
	PropagationAnnotation = "cleanup.kyverno.io/propagation-policy"
	ReportsDisabledLabel  = "reports.kyverno.io/disabled"
)

// Understudy's own marks.
const (
	// RecordAnnotation is on every target. docs/architecture.md gives its format.
	RecordAnnotation = "understudy/record"
	// TTLFromAnnotation gives the time that a TTL counts from.
	TTLFromAnnotation = "understudy/ttl-from"
	// PausedMark on a policy stops its writes and deletions.
	PausedMark = "understudy/paused"
	// KeepMark on an object prevents its deletion.
	KeepMark = "understudy/keep"
)

// Kyverno's names for its two controllers, their accounts and their Leases.
const (
	BackgroundController = "kyverno-background-controller"
	CleanupController    = "kyverno-cleanup-controller"
)

// The field managers that Understudy writes as.
const (
	GenerateManager = "kyverno-generate"
	// Manager makes every write that is not a target's content.
	Manager = "understudy"
)

// Marked is whether an object has the mark as a label or an annotation. Marks stop things, so any
// value but "false" counts.
func Marked(object metav1.Object, mark string) bool {
	if value, found := object.GetLabels()[mark]; found && value != "false" {
		return true
	}
	value, found := object.GetAnnotations()[mark]
	return found && value != "false"
}

// LabelValue fits a name into a label. One that is too long, or has other characters, keeps what it
// can of its start and ends in a hash.
func LabelValue(name string) string {
	if len(content.IsLabelValue(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	start := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '.' {
			return '-'
		}
		return r
	}, name)
	const hashed = 5
	return strings.TrimLeft(start[:min(len(start), content.LabelValueMaxLength-2*hashed-1)]+"-"+hex.EncodeToString(sum[:hashed]), "-.")
}
