package celexpr

import (
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/understudy/understudy/pkg/policy"
)

const (
	wholeUserInfo = policy.Username | policy.Groups | policy.Credentials
	wholeObject   = policy.TriggerIdentity | policy.Body
	oldObject     = policy.TriggerIdentity | policy.OldObject
	wholeRequest  = wholeObject | oldObject | policy.Operation | policy.Details | wholeUserInfo
)

// Usage is what an expression may look at and make, as far as its text tells. It errs towards more.
type Usage struct {
	// Subject is what is read through object, oldObject and namespaceObject. In a mutation those are
	// about the target, and elsewhere about the trigger.
	Subject policy.Reads
	// Request is what is read through request.
	Request policy.Reads
	// Chance is policy.Chance or nothing.
	Chance policy.Reads
	// Kinds are those of the objects that are written out with a literal apiVersion and kind.
	Kinds []schema.GroupVersionKind

	http bool
}

// Reads is all that is read, for an expression whose subject is the trigger.
func (u *Usage) Reads() policy.Reads { return u.Subject | u.Request | u.Chance }

// Add takes in another usage.
func (u *Usage) Add(other Usage) {
	u.Subject |= other.Subject
	u.Request |= other.Request
	u.Chance |= other.Chance
	u.http = u.http || other.http
	for _, kind := range other.Kinds {
		u.addKind(kind.GroupVersion().String(), kind.Kind)
	}
}

func (u *Usage) addKind(apiVersion, kind string) {
	if gvk := schema.FromAPIVersionAndKind(apiVersion, kind); gvk.Version != "" && kind != "" && !slices.Contains(u.Kinds, gvk) {
		u.Kinds = append(u.Kinds, gvk)
	}
}

// usageOf takes no notice of a loop variable that hides one of the names, which only adds reads.
func (c *Compiler) usageOf(tree *ast.AST) Usage {
	var usage Usage
	for _, node := range ast.MatchDescendants(ast.NavigateAST(tree), ast.AllMatcher()) {
		switch node.Kind() {
		case ast.IdentKind:
			c.noteName(&usage, node.AsIdent(), pathFrom(node))
		case ast.CallKind:
			if f := c.shared.functions[node.AsCall().FunctionName()]; f != nil && f.chance {
				usage.Chance = policy.Chance
			}
		case ast.MapKind:
			noteKind(&usage, node.AsMap())
		default:
		}
	}
	return usage
}

func (c *Compiler) noteName(usage *Usage, name string, fields path) {
	switch name {
	case objectName:
		usage.Subject |= objectReads(fields)
	case oldObjectName:
		usage.Subject |= oldObject
	case namespaceName:
		// Where the trigger is a Namespace, it is its own namespaceObject.
		usage.Subject |= policy.NamespaceLabels | objectReads(fields)
	case requestName:
		usage.Request |= requestReads(fields)
	case httpName:
		usage.http = true
	case variablesName:
		for declared, variable := range c.variables {
			if len(fields) == 0 || fields[0] == declared {
				usage.Add(variable.Usage)
			}
		}
		slices.SortFunc(usage.Kinds, compareKinds)
	}
}

func compareKinds(a, b schema.GroupVersionKind) int {
	return slices.Compare([]string{a.Group, a.Version, a.Kind}, []string{b.Group, b.Version, b.Kind})
}

func objectReads(fields path) policy.Reads {
	switch fields.at(0) {
	case "apiVersion", "kind", "metadata", onlyPresence:
		return policy.TriggerIdentity
	}
	return wholeObject
}

func requestReads(fields path) policy.Reads {
	switch fields.at(0) {
	case "":
		return wholeRequest
	case onlyPresence:
		return 0
	case objectName:
		return objectReads(fields[1:])
	case oldObjectName:
		return oldObject
	case "operation":
		return policy.Operation
	case "userInfo":
		return userReads(fields.at(1))
	case "name", "namespace", "kind", "resource", "subResource", "requestKind", "requestResource", "requestSubResource", "dryRun":
		return policy.TriggerIdentity
	}
	return policy.Details
}

func userReads(field string) policy.Reads {
	switch field {
	case "username":
		return policy.Username
	case "groups":
		return policy.Groups
	case "uid", "extra":
		return policy.Credentials
	}
	return wholeUserInfo
}

// path is the fields that are selected from a name, for as long as they are literal.
type path []string

// onlyPresence ends a path whose value is just compared with null.
const onlyPresence = "== null"

func (p path) at(i int) string {
	if i < len(p) {
		return p[i]
	}
	return ""
}

func pathFrom(node ast.NavigableExpr) path {
	var fields path
	for {
		parent, found := node.Parent()
		if !found {
			return fields
		}
		if parent.Kind() == ast.SelectKind {
			fields, node = append(fields, parent.AsSelect().FieldName()), parent
			continue
		}
		args := parent.AsCall().Args()
		switch parent.AsCall().FunctionName() {
		case overloads.TypeConvertDyn:
		case operators.Index, operators.OptIndex, operators.OptSelect:
			field := literal(args[1])
			if field == "" || field == onlyPresence {
				return fields
			}
			fields = append(fields, field)
		case operators.Equals, operators.NotEquals:
			if args[0].AsLiteral() == types.NullValue || args[1].AsLiteral() == types.NullValue {
				return append(fields, onlyPresence)
			}
			return fields
		default:
			return fields
		}
		node = parent
	}
}

// literal is the string that an expression spells, or empty.
func literal(e ast.Expr) string {
	for e.AsCall().FunctionName() == overloads.TypeConvertDyn {
		e = e.AsCall().Args()[0]
	}
	text, _ := e.AsLiteral().(types.String)
	return string(text)
}

// noteKind asks for metadata too, which tells an object from a reference to one.
func noteKind(usage *Usage, object ast.MapExpr) {
	fields := map[string]string{}
	for _, entry := range object.Entries() {
		fields[literal(entry.AsMapEntry().Key())] = literal(entry.AsMapEntry().Value())
	}
	if _, found := fields["metadata"]; found {
		usage.addKind(fields["apiVersion"], fields["kind"])
	}
}
