package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	kjson "sigs.k8s.io/json"
)

const (
	// MaxCopySize caps the bytes that the copy operations of one patch add.
	MaxCopySize = 8 << 20
	// MaxPadding caps an index that an add operation reaches by filling a list with nulls.
	MaxPadding = 10_000
)

// Operation is one RFC 6902 operation.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	From  string `json:"from"`
	Value any    `json:"value"`
}

// ParseOperations reads a JSON list of operations.
func ParseOperations(value any) ([]Operation, error) {
	items, isList := value.([]any)
	if !isList {
		return nil, errors.New("it must be a list of operations")
	}
	operations := make([]Operation, len(items))
	for i, item := range items {
		fields, _ := item.(map[string]any)
		op := &operations[i]
		op.Op, _ = fields["op"].(string)
		op.Path, _ = fields["path"].(string)
		op.From, _ = fields["from"].(string)
		var hasValue bool
		op.Value, hasValue = fields["value"]
		takesValue, takesFrom := op.Op == "add" || op.Op == "replace" || op.Op == "test", op.Op == "move" || op.Op == "copy"
		switch {
		case !takesValue && !takesFrom && op.Op != "remove":
			return nil, fmt.Errorf("operation %d: op must be add, remove, replace, move, copy or test", i)
		case !strings.HasPrefix(op.Path, "/"):
			return nil, fmt.Errorf("operation %d: path must start with a slash", i)
		case takesFrom && !strings.HasPrefix(op.From, "/"):
			return nil, fmt.Errorf("operation %d: from must start with a slash", i)
		case takesValue && !hasValue:
			return nil, fmt.Errorf("operation %d: %s needs a value", i, op.Op)
		}
	}
	return operations, nil
}

// Apply gives a patched copy of an object. It is lenient: add makes missing parents, remove passes
// over a missing path, and a negative index counts from the end.
func Apply(object map[string]any, operations []Operation) (map[string]any, error) {
	for done := 0; done < len(operations); {
		if operations[done].pads(object) {
			return nil, fmt.Errorf("operation %d (add): it would fill a list with more than %d nulls", done, MaxPadding)
		}
		// An operation that seems to pad is judged again once those before it have run.
		batch := operations[done:]
		if i := slices.IndexFunc(batch, func(op Operation) bool { return op.pads(object) }); i > 0 {
			batch = batch[:i]
		}
		patched, err := apply(object, batch)
		if err != nil {
			// The library names the culprit only by its path, which may be data.
			i := sort.Search(len(batch)-1, func(i int) bool {
				_, err := apply(object, batch[:i+1])
				return err != nil
			})
			return nil, fmt.Errorf("operation %d (%s): %s", done+i, batch[i].Op, cause(err))
		}
		object, done = patched, done+len(batch)
	}
	return object, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// pads is whether the path has a large number where the object has no map to take it for a key, nor a
// list that long. The library would make a list of that length.
func (op Operation) pads(object map[string]any) bool {
	if op.Op != "add" {
		return false
	}
	var current any = object
	for segment := range strings.SplitSeq(op.Path[1:], "/") {
		if fields, isMap := current.(map[string]any); isMap {
			current = fields[pointerEscapes.Replace(segment)]
			continue
		}
		items, _ := current.([]any)
		index, err := strconv.Atoi(segment)
		if current = nil; err == nil && index >= 0 && index < len(items) {
			current = items[index]
		} else if err == nil && index > len(items)+MaxPadding {
			return true
		}
	}
	return false
}

func apply(object map[string]any, operations []Operation) (patched map[string]any, err error) {
	// The library dereferences nil on some paths that lead through null.
	defer func() {
		if recover() != nil {
			patched, err = nil, jsonpatch.ErrMissing
		}
	}()
	document, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(operations)
	if err != nil {
		return nil, err
	}
	decoded, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	document, err = decoded.ApplyWithOptions(document, &jsonpatch.ApplyOptions{
		SupportNegativeIndices: true, AllowMissingPathOnRemove: true, EnsurePathExistsOnAdd: true, AccumulatedCopySizeLimit: MaxCopySize,
	})
	if err != nil {
		return nil, err
	}
	err = kjson.UnmarshalCaseSensitivePreserveInts(document, &patched)
	return patched, err
}

func cause(err error) string {
	_, tooLarge := errors.AsType[*jsonpatch.AccumulatedCopySizeError](err)
	switch {
	case tooLarge:
		return fmt.Sprintf("it copies more than %d bytes", MaxCopySize)
	case errors.Is(err, jsonpatch.ErrTestFailed):
		return "the test failed"
	case errors.Is(err, jsonpatch.ErrMissing):
		return "the path does not exist"
	case errors.Is(err, jsonpatch.ErrInvalidIndex):
		return "an index is out of range"
	}
	return "the path does not fit the target"
}
