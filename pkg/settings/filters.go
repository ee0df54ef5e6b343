package settings

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
)

// Filters are the resourceFilters setting: objects that are never triggers, nor deleted on a schedule.
type Filters []filter

type filter struct {
	kind            world.KindPattern
	namespace, name string
}

var bracketed = regexp.MustCompile(`\[([^\[\]]*)\]`)

// parseFilters reads a series of [kind,namespace,name]. It returns those that it can read, even with
// an error.
func parseFilters(text string) (Filters, error) {
	var filters Filters
	var err error
	for _, match := range bracketed.FindAllStringSubmatch(text, -1) {
		parts := strings.Split(match[1], ",")
		if len(parts) > 3 {
			err = fmt.Errorf("%s has more than a kind, a namespace and a name", match[0])
			continue
		}
		parts = append(parts, "*", "*")
		filters = append(filters, filter{world.ParseKindPattern(strings.TrimSpace(parts[0])), strings.TrimSpace(parts[1]), strings.TrimSpace(parts[2])})
	}
	return filters, err
}

// Cover is whether a filter covers the object. A Namespace counts as being in itself.
func (f Filters) Cover(resource world.Resource, namespace, name string) bool {
	for _, filter := range f {
		inside := builtin.Glob(filter.namespace, namespace) && builtin.Glob(filter.name, name) ||
			resource.IsNamespace() && builtin.Glob(filter.namespace, name) && builtin.Glob(filter.name, name)
		if inside && filter.kind.Matches(resource) {
			return true
		}
	}
	return false
}
