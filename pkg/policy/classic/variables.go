package classic

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

// needs is what some expressions depend on.
type needs struct {
	reads policy.Reads
	// wholeRequest is any part of `request` but its objects, name, namespace and operation.
	wholeRequest bool
	// target is the `target` of a mutate rule.
	target bool
}

func (n *needs) add(other needs) {
	n.reads |= other.reads
	n.wholeRequest = n.wholeRequest || other.wholeRequest
	n.target = n.target || other.target
}

// variables are the top-level names that can be used at some place in a rule. Expressions are compiled
// through it, so that none goes unchecked or uncounted.
type variables struct {
	// declared tells, for each name, what a path below it depends on.
	declared map[string]func(path []string) needs
	// total gathers the needs of all that is compiled.
	total *needs
}

func always(n needs) func([]string) needs { return func([]string) needs { return n } }

func triggerVariables() variables {
	return variables{total: &needs{}, declared: map[string]func([]string) needs{
		"request":                 requestNeeds,
		"serviceAccountName":      always(needs{reads: policy.Username}),
		"serviceAccountNamespace": always(needs{reads: policy.Username}),
		"images":                  always(objectNeeds(nil)),
	}}
}

func cleanupVariables() variables {
	return variables{total: &needs{}, declared: map[string]func([]string) needs{
		"request": always(needs{reads: policy.TriggerIdentity}),
		"target":  objectNeeds,
		"images":  always(objectNeeds(nil)),
	}}
}

func objectNeeds(path []string) needs {
	if len(path) > 0 && (path[0] == "metadata" || path[0] == "apiVersion" || path[0] == "kind") {
		return needs{reads: policy.TriggerIdentity}
	}
	return needs{reads: policy.TriggerIdentity | policy.Body}
}

var userReads = map[string]policy.Reads{"username": policy.Username, "groups": policy.Groups, "uid": policy.Credentials, "extra": policy.Credentials}

func requestNeeds(path []string) needs {
	if len(path) == 0 {
		return needs{reads: policy.TriggerIdentity | policy.Body | policy.RequestFields, wholeRequest: true}
	}
	n := needs{wholeRequest: true}
	switch path[0] {
	case "object":
		return objectNeeds(path[1:])
	case "oldObject":
		return needs{reads: policy.TriggerIdentity | policy.OldObject}
	case "name", "namespace":
		return needs{reads: policy.TriggerIdentity}
	case "operation":
		return needs{reads: policy.Operation}
	case "userInfo":
		if n.reads = policy.Username | policy.Groups | policy.Credentials; len(path) > 1 {
			n.reads = userReads[path[1]]
		}
	case "roles", "clusterRoles":
		n.reads = policy.Roles
	case "uid", "options":
		n.reads = policy.Details
	}
	return n
}

// with declares more names. Each depends on the same.
func (v variables) with(n needs, names ...string) variables {
	v.declared = maps.Clone(v.declared)
	for _, name := range names {
		v.declared[name] = always(n)
	}
	return v
}

// use counts what an expression reads, and refuses one that is sure to miss its variable.
func (v variables) use(usage jmes.Usage) error {
	for _, name := range usage.Required {
		if v.declared[name] == nil {
			return fmt.Errorf("variable %q is not defined here", name)
		}
	}
	v.count(usage)
	return nil
}

func (v variables) count(usage jmes.Usage) {
	if usage.Chance {
		v.total.reads |= policy.Chance
	}
	for _, path := range usage.Paths {
		switch {
		case len(path) == 0:
			for _, needs := range v.declared {
				v.total.add(needs(nil))
			}
		case v.declared[path[0]] != nil:
			v.total.add(v.declared[path[0]](path[1:]))
		case path[0] == "target":
			// A rule's context may look ahead to the target.
			v.total.target = true
		}
	}
}

func (v variables) text(source string) (*jmes.Text, error) {
	text, err := jmes.CompileText(source)
	if err != nil {
		return nil, err
	}
	return text, v.use(text.Usage())
}

// textField is a field that renders to a string, and the place for its compiled form.
type textField struct {
	name, source string
	into         **jmes.Text
}

func (v variables) texts(fields ...textField) error {
	for _, field := range fields {
		var err error
		if *field.into, err = v.text(field.source); err != nil {
			return at(field.name, err)
		}
	}
	return nil
}

// template gives nil for a field that is not set.
func (v variables) template(raw *runtime.RawExtension) (*jmes.Template, error) {
	if raw == nil {
		return nil, nil
	}
	template, err := jmes.CompileRaw(raw)
	if err != nil {
		return nil, err
	}
	return template, v.use(template.Usage())
}

// search compiles a jmesPath that runs on other data than the scope. It gives nil for an empty one.
func (v variables) search(source string) (*jmes.Expression, error) {
	if source == "" {
		return nil, nil
	}
	expression, err := jmes.CompileExpression(source)
	if err != nil {
		return nil, at("jmesPath", err)
	}
	return expression, at("jmesPath", v.use(expression.SearchUsage()))
}
