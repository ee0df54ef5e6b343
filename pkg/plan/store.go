package plan

import (
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/understudy/understudy/pkg/cluster"
)

const (
	// bodyBudget is how many bytes of objects a plan holds. Past it, changes are listed without diffs.
	bodyBudget = 96 << 20
	// longValue is the length from which a string is worth sharing between objects.
	longValue = 256
)

// body is an object's JSON, in pieces. It is nil for no object.
type body []string

// store holds bodies. Copies of one source have the same long values, which it keeps once.
type store struct {
	mu     sync.Mutex
	left   int
	pieces map[string]string
}

// pack returns nil for nil, and once the budget is spent.
func (s *store) pack(object *unstructured.Unstructured) (packed body) {
	if object == nil {
		return nil
	}
	text, start, end := string(cluster.CanonicalJSON(object.Object)), 0, 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left <= 0 {
		return nil
	}
	for part := range strings.SplitAfterSeq(text, `"`) {
		if len(part) >= longValue {
			packed, start = append(packed, s.share(text[start:end]), s.share(part)), end+len(part)
		}
		end += len(part)
	}
	return append(packed, s.share(text[start:]))
}

func (s *store) share(piece string) string {
	shared, found := s.pieces[piece]
	if !found {
		shared = strings.Clone(piece)
		s.pieces[shared], s.left = shared, s.left-len(shared)
	}
	return shared
}

func (b body) unpack() *unstructured.Unstructured {
	if b == nil {
		return nil
	}
	object := &unstructured.Unstructured{}
	_ = utiljson.Unmarshal([]byte(strings.Join(b, "")), &object.Object) // pack wrote it.
	return object
}
