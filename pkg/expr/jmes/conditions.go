package jmes

import (
	"context"
	"fmt"
	"strings"

	"github.com/understudy/understudy/pkg/api"
)

// Conditions are compiled preconditions or conditions. Nil always holds.
type Conditions struct {
	groups []conditionGroup
	usage  Usage
}

// conditionGroup is an any or an all. It stops at the first condition whose result is decisive.
type conditionGroup struct {
	conditions []condition
	decisive   bool
}

type condition struct {
	field      string
	key, value *Template
	holds      operator
}

// Dialect is one of the two ways in which policies read an any and an all.
type Dialect uint8

const (
	// RuleDialect evaluates any first, and an any that is written but empty is false.
	RuleDialect Dialect = iota
	// CleanupDialect evaluates all first, ignores an empty any, and lacks In and NotIn.
	CleanupDialect
)

// CompileConditions compiles conditions, which may be nil.
func CompileConditions(spec *api.Conditions, dialect Dialect) (*Conditions, error) {
	c := &Conditions{}
	if spec == nil {
		return c, nil
	}
	anyOf, err := c.compileGroup("any", spec.Any, dialect)
	if err != nil {
		return nil, err
	}
	allOf, err := c.compileGroup("all", spec.All, dialect)
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Any == nil, dialect == CleanupDialect && len(spec.Any) == 0:
		c.groups = []conditionGroup{allOf}
	case dialect == CleanupDialect:
		c.groups = []conditionGroup{allOf, anyOf}
	default:
		c.groups = []conditionGroup{anyOf, allOf}
	}
	return c, nil
}

func (c *Conditions) compileGroup(name string, specs []api.Condition, dialect Dialect) (conditionGroup, error) {
	group := conditionGroup{decisive: name == "any"}
	for i, spec := range specs {
		operatorName := strings.ToLower(spec.Operator)
		compiled := condition{field: fmt.Sprintf("%s[%d]", name, i), holds: operators[operatorName]}
		if compiled.holds == nil || dialect == CleanupDialect && (operatorName == "in" || operatorName == "notin") {
			return group, fmt.Errorf("%s: unknown operator %q", compiled.field, spec.Operator)
		}
		var err error
		if compiled.key, err = CompileRaw(spec.Key); err != nil {
			return group, fmt.Errorf("%s.key: %w", compiled.field, err)
		}
		if compiled.value, err = CompileRaw(spec.Value); err != nil {
			return group, fmt.Errorf("%s.value: %w", compiled.field, err)
		}
		c.usage.add(compiled.key.usage)
		c.usage.add(compiled.value.usage)
		group.conditions = append(group.conditions, compiled)
	}
	return group, nil
}

// Usage is what Hold may look at.
func (c *Conditions) Usage() Usage { return c.usage }

// Hold evaluates the conditions. Only a variable can fail: values of the wrong type are just unequal.
func (c *Conditions) Hold(ctx context.Context, scope Scope) (bool, error) {
	if c == nil {
		return true, nil
	}
	for _, group := range c.groups {
		if holds, err := group.hold(ctx, scope); err != nil || !holds {
			return false, err
		}
	}
	return true, nil
}

func (g conditionGroup) hold(ctx context.Context, scope Scope) (bool, error) {
	for _, c := range g.conditions {
		key, err := c.key.Render(ctx, scope)
		if err != nil {
			return false, fmt.Errorf("%s.key: %w", c.field, err)
		}
		value, err := c.value.Render(ctx, scope)
		if err != nil {
			return false, fmt.Errorf("%s.value: %w", c.field, err)
		}
		if holds := key != nil && c.holds(key, value); holds == g.decisive {
			return holds, nil
		}
	}
	return !g.decisive, nil
}
