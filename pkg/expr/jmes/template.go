package jmes

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/pattern"
)

// Template is a JSON value whose strings and keys may have {{ }} in them. Parts that have none are
// built once, and shared by every rendering.
type Template struct {
	root  renderer
	usage Usage
}

// Site says where a template stands in its policy. The zero value is a template on its own.
type Site struct {
	// Path leads from the root of the document to the template. $(references) can reach all of the
	// document.
	Path []string
	// Subject is the expression for the object that {{ @ }} looks into, such as "target".
	Subject string
	// IsPatch marks a strategic merge patch, whose anchors and directives only the policy may write.
	IsPatch bool
}

// CompileTemplate compiles the part of a JSON document that the site points at.
func CompileTemplate(document any, site Site) (*Template, error) {
	value, _ := descend(document, site.Path)
	var usage Usage
	builder := templateBuilder{leaf: func(s string, at []step, isKey bool) (renderer, error) {
		if strings.Contains(s, "$(") {
			var err error
			if s, err = dereference(s, document, append(slices.Clone(site.Path), stepNames(at)...)); err != nil {
				return nil, err
			}
		}
		self := ""
		if site.Subject != "" && strings.Contains(s, "@") {
			self = site.Subject + stepsExpression(at)
		}
		t, err := compileText(s, self)
		if err != nil {
			return nil, err
		}
		usage.add(t.Usage())
		if _, literal := t.Literal(); site.IsPatch && !literal {
			return patchText{t, isKey}, nil
		}
		return t.simplest(), nil
	}}
	root, err := builder.build(value, nil)
	if err != nil {
		return nil, err
	}
	return &Template{root: root, usage: usage}, nil
}

// Decode reads a free-form field of a policy. One that is not set is null.
func Decode(raw *runtime.RawExtension) (any, error) {
	if raw == nil || len(raw.Raw) == 0 {
		return nil, nil
	}
	return builtin.ParseJSON(string(raw.Raw))
}

// CompileRaw compiles a free-form field of a policy as a template on its own.
func CompileRaw(raw *runtime.RawExtension) (*Template, error) {
	value, err := Decode(raw)
	if err != nil {
		return nil, err
	}
	return CompileTemplate(value, Site{})
}

// Usage is what rendering may look at.
func (t *Template) Usage() Usage { return t.usage }

// Constant gives the template's value if it has no variables.
func (t *Template) Constant() (any, bool) {
	fixed, ok := t.root.(constant)
	return fixed.value, ok
}

// Render gives the value with its variables filled in. The caller must not change it.
func (t *Template) Render(ctx context.Context, scope Scope) (any, error) {
	return t.root.render(ctx, scope)
}

type renderer interface {
	render(ctx context.Context, scope Scope) (any, error)
}

type constant struct{ value any }

func (c constant) render(context.Context, Scope) (any, error) { return c.value, nil }

func (t *Text) simplest() renderer {
	if literal, ok := t.Literal(); ok {
		return constant{literal}
	}
	return t
}

// located is a string with variables, and the path to it for errors.
type located struct {
	renderer
	path string
}

func (l located) render(ctx context.Context, scope Scope) (any, error) {
	value, err := l.renderer.render(ctx, scope)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.path, err)
	}
	return value, nil
}

type arrayTemplate []renderer

func (a arrayTemplate) render(ctx context.Context, scope Scope) (any, error) {
	items := make([]any, len(a))
	for i, item := range a {
		var err error
		if items[i], err = item.render(ctx, scope); err != nil {
			return nil, err
		}
	}
	return items, nil
}

type objectTemplate struct {
	fixed map[string]any
	// varying is in the order of its keys as written, which settles two keys that render alike.
	varying []fieldTemplate
}

type fieldTemplate struct {
	written    string
	key, value renderer
}

func (o *objectTemplate) render(ctx context.Context, scope Scope) (any, error) {
	fields := make(map[string]any, len(o.fixed)+len(o.varying))
	maps.Copy(fields, o.fixed)
	for _, field := range o.varying {
		key, err := field.key.render(ctx, scope)
		if err != nil {
			return nil, err
		}
		name, isString := key.(string)
		if key == nil {
			name = field.written
		} else if !isString {
			return nil, fmt.Errorf("key %q must give a string, not %s", field.written, TypeOf(key))
		}
		if fields[name], err = field.value.render(ctx, scope); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// step is a key or an index on the way to a value.
type step struct {
	name    string
	isIndex bool
}

func stepNames(steps []step) []string {
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.name
	}
	return names
}

// stepsExpression spells steps in JMESPath, without their anchors.
func stepsExpression(steps []step) string {
	var expression strings.Builder
	for _, step := range steps {
		if step.isIndex {
			expression.WriteString("[" + step.name + "]")
			continue
		}
		_, name := pattern.ParseKey(step.name)
		// A string always has a JSON form.
		quoted, _ := json.Marshal(name)
		expression.WriteString("." + string(quoted))
	}
	return expression.String()
}

// templateBuilder walks a JSON value, and leaves its strings and keys to leaf.
type templateBuilder struct {
	leaf func(s string, at []step, isKey bool) (renderer, error)
}

func (b templateBuilder) build(value any, at []step) (renderer, error) {
	switch value := value.(type) {
	case string:
		return b.buildString(value, at, false)
	case []any:
		return b.buildArray(value, at)
	case map[string]any:
		return b.buildObject(value, at)
	}
	return constant{value}, nil
}

func (b templateBuilder) buildString(s string, at []step, isKey bool) (renderer, error) {
	leaf, err := b.leaf(s, at, isKey)
	if _, fixed := leaf.(constant); fixed || len(at) == 0 {
		return leaf, err
	}
	path := strings.Join(stepNames(at), ".")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return located{leaf, path}, nil
}

func (b templateBuilder) buildArray(items []any, at []step) (renderer, error) {
	array, values := make(arrayTemplate, len(items)), make([]any, 0, len(items))
	for i, item := range items {
		var err error
		if array[i], err = b.build(item, append(at, step{name: strconv.Itoa(i), isIndex: true})); err != nil {
			return nil, err
		}
		if fixed, ok := array[i].(constant); ok {
			values = append(values, fixed.value)
		}
	}
	if len(values) == len(items) {
		return constant{values}, nil
	}
	return array, nil
}

func (b templateBuilder) buildObject(fields map[string]any, at []step) (renderer, error) {
	object := &objectTemplate{fixed: map[string]any{}}
	for _, written := range sortedKeys(fields) {
		below := append(slices.Clip(at), step{name: written})
		key, err := b.buildString(written, below, true)
		if err != nil {
			return nil, err
		}
		value, err := b.build(fields[written], below)
		if err != nil {
			return nil, err
		}
		fixedKey, _ := key.(constant)
		name, keyIsFixed := fixedKey.value.(string)
		if fixed, valueIsFixed := value.(constant); keyIsFixed && valueIsFixed {
			object.fixed[name] = fixed.value
		} else {
			object.varying = append(object.varying, fieldTemplate{written: written, key: key, value: value})
		}
	}
	if len(object.varying) == 0 {
		return constant{object.fixed}, nil
	}
	return object, nil
}
