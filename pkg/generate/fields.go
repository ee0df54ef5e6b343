package generate

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/api/equality"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/lru"

	"github.com/understudy/understudy/pkg/cluster"
)

// fieldSet is a managedFields set. Its keys are "f:" and a field, "k:" and the key of a list's item,
// "v:" and a member of a set, or "." for the value itself. It stands in for the schema, which this
// controller does not have: it shows which lists are merged by key, and by which.
type fieldSet map[string]fieldSet

// shares is an ownership, parsed.
type shares struct {
	// ours is what applying or updating has set, and updated the second part of that.
	ours, updated fieldSet
	// strays is what others have set in the content.
	strays fieldSet
	all    fieldSet
}

// stringData is owned by whoever applied it to a Secret, though it changed the data and is not stored.
const stringData = "f:stringData"

var parsedShares = lru.New(512)

func sharesOf(fields unique.Handle[ownership]) shares {
	if known, found := parsedShares.Get(fields); found {
		return known.(shares)
	}
	o := fields.Value()
	parsed := shares{
		ours: union(o.applied, o.updated, o.doubted), updated: union(o.updated, o.doubted),
		strays: union(o.strays, o.doubted), all: union(o.applied, o.updated, o.doubted, o.strays),
	}
	if parsed.all.atomic() {
		parsed.all = nil // Nobody owns anything, which is not the same as one owner of the whole.
	}
	delete(parsed.strays, "f:metadata")
	for _, set := range []fieldSet{parsed.ours, parsed.updated, parsed.strays} {
		if keys, found := set[stringData]; found {
			set.add(fieldSet{"f:data": keys})
		}
		delete(set, "f:status")
		delete(set, ".")
	}
	// A finalizer is for its controller to remove, whoever put it there.
	for _, set := range []fieldSet{parsed.ours, parsed.updated} {
		delete(set["f:metadata"], "f:finalizers")
	}
	parsedShares.Add(fields, parsed)
	return parsed
}

func union(texts ...string) fieldSet {
	all := fieldSet{}
	for decoder := json.NewDecoder(strings.NewReader(strings.Join(texts, ""))); ; {
		var set fieldSet
		if decoder.Decode(&set) != nil { // The API server wrote it, so this is the end.
			return all
		}
		all.add(set)
	}
}

func (s fieldSet) add(other fieldSet) {
	for key, child := range other {
		if s[key] == nil {
			s[key] = fieldSet{}
		}
		s[key].add(child)
	}
}

// atomic is whether the set holds a value as a whole.
func (s fieldSet) atomic() bool { return len(s) == 0 }

// names is whether a member of a set stands for an item of a list. An item may lack a key field that
// the API server would default.
func names(member string, item any) bool {
	var key any
	if len(member) < 2 || utiljson.Unmarshal([]byte(member[2:]), &key) != nil {
		return false
	}
	keyFields, keyed := key.(map[string]any)
	fields, _ := item.(map[string]any)
	if !keyed || !strings.HasPrefix(member, "k:") {
		return equality.Semantic.DeepEqual(key, item)
	}
	present := 0
	for name, wanted := range keyFields {
		if value, found := fields[name]; found {
			if present++; !cluster.SameJSON(value, wanted) {
				return false
			}
		}
	}
	return present > 0
}

// item finds the member that stands for an item of a list.
func (s fieldSet) item(item any) (member string, found bool) {
	for member := range s {
		if names(member, item) {
			return member, true
		}
	}
	return "", false
}

// holdsNothing is whether a value leaves no trace in managedFields.
func holdsNothing(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			if !holdsNothing(child) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	}
	return value == nil
}

// covers is whether every field of the value is in the set. Whoever changes or removes a field takes
// it out of its owner's set, so this shows from metadata alone that nobody has.
func (s fieldSet) covers(value any) bool {
	if s.atomic() {
		return true
	}
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			if set, found := s["f:"+name]; found && !set.covers(child) || !found && !holdsNothing(child) {
				return false
			}
		}
	case []any:
		for _, item := range value {
			if member, found := s.item(item); !found || !s[member].covers(item) {
				return false
			}
		}
	}
	return true
}

// hollow is whether the set has a map of the value as a whole, and none of its fields. That is how it
// has an atomic map, but also one with no schema whose fields have all been taken or removed.
func (s fieldSet) hollow(value any) bool {
	fields, isMap := value.(map[string]any)
	if isMap && s != nil && s.atomic() {
		return !holdsNothing(value)
	}
	for name, child := range fields {
		if s["f:"+name].hollow(child) {
			return true
		}
	}
	return false
}

// within is whether the value has every field of the set.
func (s fieldSet) within(value any) bool {
	fields, _ := value.(map[string]any)
	items, _ := value.([]any)
	for member, set := range s {
		if name, isField := strings.CutPrefix(member, "f:"); isField {
			if child, found := fields[name]; !found || !set.within(child) {
				return false
			}
		} else if member != "." {
			if i := slices.IndexFunc(items, func(item any) bool { return names(member, item) }); i < 0 || !set.within(items[i]) {
				return false
			}
		}
	}
	return true
}

// prune returns the live value without the fields of the set that the wanted value lacks.
func (s fieldSet) prune(live, wanted any) any {
	switch live := live.(type) {
	case map[string]any:
		pruned := maps.Clone(live)
		wantedFields, _ := wanted.(map[string]any)
		for name, child := range live {
			set, owned := s["f:"+name]
			if !owned {
				continue
			}
			wantedChild, stays := wantedFields[name]
			if pruned[name] = set.prune(child, wantedChild); !stays && (set.atomic() || holdsNothing(pruned[name])) {
				delete(pruned, name)
			}
		}
		return pruned
	case []any:
		wantedItems, _ := wanted.([]any)
		pruned := make([]any, 0, len(live))
		for _, item := range live {
			member, owned := s.item(item)
			i := slices.IndexFunc(wantedItems, func(wantedItem any) bool { return names(member, wantedItem) })
			_, whole := s[member]["."]
			switch {
			case !owned:
				pruned = append(pruned, item)
			case i >= 0:
				pruned = append(pruned, s[member].prune(item, wantedItems[i]))
			case !whole && !s[member].atomic():
				pruned = append(pruned, s[member].prune(item, nil))
			}
		}
		return pruned
	}
	return live
}

// merge lays the wanted value over the live one, as an apply would. The set is everyone's fields.
func (s fieldSet) merge(live, wanted any) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		liveFields, _ := live.(map[string]any)
		merged := make(map[string]any, len(wanted))
		if s == nil || !s.atomic() {
			maps.Copy(merged, liveFields)
		}
		for name, child := range wanted {
			if _, found := liveFields[name]; child != nil {
				merged[name] = s["f:"+name].merge(liveFields[name], child)
			} else if found {
				merged[name] = liveFields[name]
			}
		}
		return merged
	case []any:
		if s.atomic() {
			return wanted
		}
		liveItems, _ := live.([]any)
		merged := slices.Clone(liveItems)
		for _, item := range wanted {
			member, known := s.item(item)
			if i := slices.IndexFunc(merged, func(liveItem any) bool { return known && names(member, liveItem) }); i >= 0 {
				merged[i] = s[member].merge(merged[i], item)
			} else {
				merged = append(merged, item)
			}
		}
		return merged
	}
	return wanted
}
