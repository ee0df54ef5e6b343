package generate

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/work"
)

// trust is how far an object's marks can be believed.
type trust uint8

const (
	// foreign objects have no marks.
	foreign trust = iota
	// inherited objects have Kyverno's labels and no sealed record. Anyone could have written those.
	inherited
	// restored objects have a record that was sealed for an earlier object of their name.
	restored
	// own objects have a record that was sealed for them. Only these are ever deleted.
	own
)

// entry is what is known of an object from its metadata. It is immutable.
type entry struct {
	ref     cluster.Ref
	uid     types.UID
	version string
	// unit is the owner that the record names, or zero.
	unit   work.Unit
	record record
	// maker and triggerUID are what the labels of an inherited object say. Others keep only a hash of
	// that UID, in served.
	maker      unique.Handle[maker]
	triggerUID types.UID
	served     uint64
	labels     uint64
	fields     unique.Handle[ownership]
	// others changes when anyone else's share of the object does.
	others  uint64
	created int64
	// goneAt is set, in Unix milliseconds, once the object has been deleted by someone else.
	goneAt int64
	// busyUntil paces repairs: see pace.
	busyUntil int64

	trust       trust
	kept        bool
	terminating bool
	check       check
	// vacant means that the owner has no more use for it, so that another unit may take it.
	vacant bool
}

// check says whether the content has to be read to be sure of it.
type check uint8

const (
	byOwnership check = iota
	suspect
	verified
)

type maker struct {
	namespace, policy, rule string
	classic                 bool
}

// ownership sorts the managedFields of an object. Each string has field sets as JSON, one after another.
// Targets of one rule have the same, so it costs next to nothing to keep.
type ownership struct {
	applied string
	// updated are fields that Kyverno or this controller set other than by applying them.
	updated string
	// doubted are those of another manager that has set Kyverno's labels, as a restore does, if it may have
	// written since this controller did. They are ours to prune, and vouch for nothing.
	doubted string
	strays  string
}

// trustedManagers fill in fields that are theirs to fill in. Removing those would start a fight.
var trustedManagers = []string{api.Manager, "kube-controller-manager", "kube-scheduler", "kube-apiserver", "kubelet"}

// restoreGap is how much older than the object a write of its record must be to show a restore.
const restoreGap = 2 * time.Second

var seed = maphash.MakeSeed()

// outline is an object's entry but for its record. wroteRecord is whether the controller wrote one when
// the object was created.
func outline(ref cluster.Ref, object metav1.Object) (e *entry, wroteRecord bool) {
	labels := object.GetLabels()
	e = &entry{
		ref: ref, uid: object.GetUID(), version: object.GetResourceVersion(), labels: hashMarks(labels), created: object.GetCreationTimestamp().Unix(),
		served: hashUID(types.UID(labels[api.TriggerUIDLabel])), kept: api.Marked(object, api.KeepMark), terminating: object.GetDeletionTimestamp() != nil,
	}
	var fields ownership
	lastWrite := lastWriteTo(object)
	for _, managed := range object.GetManagedFields() {
		if managed.FieldsV1 == nil {
			continue
		}
		set := managed.FieldsV1.GetRawBytes()
		owns := func(key string) bool { return bytes.Contains(set, []byte(`"f:`+key+`"`)) }
		ours := managed.Manager == api.GenerateManager
		labelled := !ours && owns(api.TriggerKindLabel) && owns(api.PolicyNameLabel)
		switch {
		case ours && managed.Operation == metav1.ManagedFieldsOperationApply:
			fields.applied += string(set)
		case ours, labelled && (lastWrite == nil || managed.Time.Before(lastWrite)):
			fields.updated += string(set)
		case labelled:
			fields.doubted += string(set)
		default:
			e.others += maphash.Bytes(seed, set) + maphash.String(seed, managed.Manager+managed.Time.String())
			if managed.Subresource == "" && !slices.Contains(trustedManagers, managed.Manager) {
				fields.strays += string(set)
			}
		}
		if ours && managed.Time != nil && owns(api.RecordAnnotation) {
			wroteRecord = wroteRecord || object.GetCreationTimestamp().Sub(managed.Time.Time) < restoreGap
		}
	}
	e.fields = unique.Make(fields)
	return e, wroteRecord
}

// lastWriteTo is when this controller last changed an object, or nil.
func lastWriteTo(object metav1.Object) (last *metav1.Time) {
	for _, managed := range object.GetManagedFields() {
		if managed.Manager == api.GenerateManager && (last == nil || last.Before(managed.Time)) {
			last = managed.Time
		}
	}
	return last
}

func (s sealer) describe(ref cluster.Ref, object metav1.Object) *entry {
	e, wroteRecord := outline(ref, object)
	labels := object.GetLabels()
	stored, sealed := s.decode(ref, object.GetAnnotations()[api.RecordAnnotation])
	_, labelled := labels[api.PolicyNameLabel]
	switch {
	case sealed:
		e.unit, e.record, e.trust = stored.unit(), stored.record, restored
		if stored.UID == e.uid || stored.UID == "" && wroteRecord {
			e.trust = own
		}
		e.shareStrings()
	case labelled && labels[api.ManagedByLabel] == api.ManagedByValue:
		rule, classic := labels[api.RuleNameLabel]
		e.maker = unique.Make(maker{labels[api.PolicyNamespaceLabel], labels[api.PolicyNameLabel], rule, classic})
		e.trust, e.triggerUID = inherited, types.UID(labels[api.TriggerUIDLabel])
		if stored != nil { // The key has been lost. What makes the record more careful still counts.
			e.unit, e.record = stored.unit(), record{Adopted: stored.Adopted, Once: stored.Once}
		}
	}
	return e
}

// shareStrings keeps one copy of a namespace's name where the target and the trigger both spell it.
func (e *entry) shareStrings() {
	for _, name := range []*string{&e.unit.Trigger.Name, &e.unit.Trigger.Namespace} {
		if *name == e.ref.Namespace {
			*name = e.ref.Namespace
		}
	}
}

func hashUID(uid types.UID) uint64 { return maphash.String(seed, string(uid)) }

// hashMarks covers Kyverno's labels, which follow the trigger's UID while the content does not.
func hashMarks(labels map[string]string) (sum uint64) {
	for key, value := range labels {
		if key == api.ManagedByLabel || strings.HasPrefix(key, api.GenerateLabelPrefix) && key != api.CloneSourceLabel {
			sum += maphash.Comparable(seed, [2]string{key, value})
		}
	}
	return sum
}

func (e *entry) gone() bool { return e.goneAt != 0 }

// repairable is whether a rule can render the target again from the live trigger and the record.
func (e *entry) repairable(reads policy.Reads) bool {
	return e.trust >= restored && !e.record.Once && !e.record.Request.Lacks(reads)
}

// labelledFor is whether an inherited object's labels name the rule.
func (e *entry) labelledFor(rule *catalog.Rule) bool {
	return e.trust == inherited && e.maker.Value() == makerOf(rule)
}

func makerOf(rule *catalog.Rule) maker {
	if p := rule.Policy; p.Classic() {
		return maker{p.ID.Namespace, api.LabelValue(p.ID.Name), api.LabelValue(rule.Name), true}
	}
	return maker{policy: api.LabelValue(rule.Policy.ID.Name)}
}

// with returns a changed copy.
func (e *entry) with(change func(*entry)) *entry {
	changed := *e
	change(&changed)
	return &changed
}
