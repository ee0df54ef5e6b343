package generate

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/work"
)

const recordFormat = 1

// storedRecord is the JSON of a target's record annotation. docs/architecture.md explains each field.
type storedRecord struct {
	Format  int    `json:"v"`
	Kind    string `json:"kind"`
	Policy  string `json:"policy"`
	Rule    string `json:"rule,omitempty"`
	Trigger struct {
		Group     string `json:"group,omitempty"`
		Kind      string `json:"kind"`
		Namespace string `json:"namespace,omitempty"`
		Name      string `json:"name"`
	} `json:"trigger"`
	record
	UID  types.UID `json:"uid,omitempty"`
	Seal string    `json:"seal,omitempty"`
}

// record is what a target says of itself, apart from whose it is.
type record struct {
	// WithTrigger and WithPolicy say that the target goes when they do.
	WithTrigger bool `json:"goesWithTrigger,omitempty"`
	WithPolicy  bool `json:"goesWithPolicy,omitempty"`
	// Adopted targets were not made by the rule, and are released where others are deleted.
	Adopted bool `json:"adopted,omitempty"`
	// Once marks a target that no later run renders again, so that it is neither repaired nor pruned.
	Once   bool   `json:"once,omitempty"`
	Naming digest `json:"naming,omitempty"`
	// Digest covers the content. For a rule that reads the clock or chance, it covers what the rule
	// renders without chance at the second At.
	Digest  digest    `json:"digest"`
	At      int64     `json:"at,omitempty"`
	Request work.Kept `json:"request,omitzero"`
	// Lineage has the rules that made the trigger, its trigger and so on.
	Lineage []digest `json:"lineage,omitempty"`
}

// says is whether two records mean the same. The request is left out: if it made a difference, the
// digest shows that.
func (r record) says(other record) bool {
	r.Request, other.Request = work.Kept{}, work.Kept{}
	return reflect.DeepEqual(r, other)
}

// digest is 64 bits of a keyed hash, so that it tells nothing of a short password.
type digest uint64

func (d digest) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(d), 36), nil }

func (d *digest) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(string(text), 36, 64)
	*d = digest(value)
	return err
}

// sealer makes digests and seals with the key in the state.
type sealer struct{ key []byte }

func (s sealer) digest(value any) digest {
	sum := hmac.New(sha256.New, s.key)
	buffer := bufio.NewWriterSize(sum, 512) // It takes a long string without copying it whole.
	hashJSON(buffer, value)
	_ = buffer.Flush() // A hash never fails.
	return digest(binary.BigEndian.Uint64(sum.Sum(nil)))
}

// hashJSON feeds a hash with a value. Digests are stored, so the encoding is fixed for good.
func hashJSON(sum *bufio.Writer, value any) {
	header := func(tag byte, length int) {
		_, _ = sum.Write(binary.AppendVarint(append(sum.AvailableBuffer(), tag), int64(length)))
	}
	switch value := value.(type) {
	case map[string]any:
		header('{', len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			hashJSON(sum, key)
			hashJSON(sum, value[key])
		}
	case []any:
		header('[', len(value))
		for _, item := range value {
			hashJSON(sum, item)
		}
	case string:
		header('"', len(value))
		_, _ = sum.WriteString(value)
	default:
		text, _ := json.Marshal(value) // A number, a boolean or null.
		header('=', len(text))
		_, _ = sum.Write(text)
	}
}

// seal binds a record to the one name that it was written for.
func (s sealer) seal(target cluster.Ref, stored storedRecord) string {
	stored.Seal = ""
	sum := hmac.New(sha256.New, s.key)
	_, _ = fmt.Fprintln(sum, target.Kind(), target.Path())
	_ = json.NewEncoder(sum).Encode(stored) // Strings and numbers always encode.
	return base64.RawURLEncoding.EncodeToString(sum.Sum(nil)[:12])
}

// encode makes the annotation. The UID is empty for a target that is yet to be created.
func (s sealer) encode(target cluster.Ref, uid types.UID, unit work.Unit, r record) string {
	name, trigger := unit.Rule.Value(), unit.Trigger
	stored := storedRecord{Format: recordFormat, Kind: name.Policy.Kind, Policy: name.Policy.Key(), Rule: name.Rule, record: r, UID: uid}
	stored.Trigger.Group, stored.Trigger.Kind = trigger.Kind().Group, trigger.Kind().Kind
	stored.Trigger.Namespace, stored.Trigger.Name = trigger.Namespace, trigger.Name
	stored.Seal = s.seal(target, stored)
	text, _ := json.Marshal(stored) // Strings and numbers always encode.
	return string(text)
}

// decode reads an annotation. It returns nil for one that is not a record of a format known here.
func (s sealer) decode(target cluster.Ref, text string) (stored *storedRecord, sealed bool) {
	stored = &storedRecord{}
	if json.Unmarshal([]byte(text), stored) != nil || stored.Format != recordFormat {
		return nil, false
	}
	if _, known := catalog.KindNamed(stored.Kind); !known {
		return nil, false
	}
	return stored, len(s.key) > 0 && hmac.Equal([]byte(stored.Seal), []byte(s.seal(target, *stored)))
}

func (r *storedRecord) unit() work.Unit {
	return work.Unit{
		Rule:    unique.Make(catalog.RuleName{Policy: catalog.ParseID(r.Kind, r.Policy), Rule: r.Rule}),
		Trigger: cluster.NewRef(schema.GroupKind{Group: r.Trigger.Group, Kind: r.Trigger.Kind}, r.Trigger.Namespace, r.Trigger.Name),
	}
}

// OwnerOf reads from a record annotation whose target an object claims to be. It checks no seal.
func OwnerOf(annotation string) (work.Unit, bool) {
	stored, _ := sealer{}.decode(cluster.Ref{}, annotation)
	if stored == nil {
		return work.Unit{}, false
	}
	return stored.unit(), true
}
