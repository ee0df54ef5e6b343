package jmes

import (
	"context"
	"errors"
	"slices"

	"github.com/understudy/understudy/pkg/expr/pattern"
)

var errSteers = errors.New("a variable gives a key that would act as an anchor or as " + pattern.Directive)

// patchText is a key or a value of a strategic merge patch that has variables in it.
type patchText struct {
	*Text
	isKey bool
}

func (p patchText) render(ctx context.Context, scope Scope) (any, error) {
	value, err := p.Text.render(ctx, scope)
	if err != nil {
		return nil, err
	}
	if key, isString := value.(string); isString && p.isKey {
		written, _ := pattern.ParseKey(p.source)
		if anchor, name := pattern.ParseKey(key); anchor != written || name == pattern.Directive {
			return nil, errSteers
		}
	}
	if steers(value) {
		return nil, errSteers
	}
	return value, nil
}

// steers is whether a value has a key, at any depth, that a patch would not take for plain text.
func steers(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if anchor, _ := pattern.ParseKey(key); anchor != pattern.Plain || key == pattern.Directive || steers(child) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, steers)
	}
	return false
}
