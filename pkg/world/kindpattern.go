package world

import (
	"regexp"
	"strings"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// KindPattern is one of Kyverno's spellings of a set of kinds. Each field is a glob. The zero value
// matches nothing.
type KindPattern struct {
	Group   string
	Version string
	// Kind is the parent's when Subresource is set.
	Kind string
	// Subresource is empty for the objects themselves, which "*" takes in too.
	Subresource string
}

var versionSyntax = regexp.MustCompile(`^(\*|v\d+((alpha|beta)\d+)?)$`)

// ParseKindPattern reads Kind, version/Kind or group/version/Kind, each of which may go on with
// "/subresource" or ".subresource". An omitted group or version is "*". Text that has none of these
// forms gives a pattern that matches nothing.
func ParseKindPattern(text string) KindPattern {
	pieces := strings.Split(text, "/")
	pieces = append(pieces[:len(pieces)-1], strings.Split(pieces[len(pieces)-1], ".")...)
	versioned := versionSyntax.MatchString(pieces[0])
	switch {
	case len(pieces) == 1:
		return KindPattern{"*", "*", pieces[0], ""}
	case len(pieces) == 2 && pieces[0] == "*" && pieces[1] == strings.ToLower(pieces[1]):
		// Kinds have a capital, so "*/status" is a subresource of anything, and "*/*" everything.
		return KindPattern{"*", "*", "*", pieces[1]}
	case len(pieces) == 2 && versioned:
		return KindPattern{"*", pieces[0], pieces[1], ""}
	case len(pieces) == 2:
		return KindPattern{"*", "*", pieces[0], pieces[1]}
	case len(pieces) == 3 && versioned:
		return KindPattern{"*", pieces[0], pieces[1], pieces[2]}
	case len(pieces) == 3:
		return KindPattern{pieces[0], pieces[1], pieces[2], ""}
	case len(pieces) == 4:
		return KindPattern{pieces[0], pieces[1], pieces[2], pieces[3]}
	}
	return KindPattern{}
}

// Matches is whether the resource or subresource fits the pattern.
func (p KindPattern) Matches(resource Resource) bool {
	return p.Kind != "" && builtin.Glob(p.Kind, resource.Kind) && builtin.Glob(p.Subresource, resource.Subresource) &&
		builtin.Glob(p.Group, resource.Group) && builtin.Glob(p.Version, resource.Version)
}
