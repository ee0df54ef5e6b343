package jmes

import (
	"slices"

	jmespath "github.com/kyverno/go-jmespath"
)

// place is where a value comes from, if it is simply a part of the root.
type place struct {
	path   []string
	inRoot bool
}

func (n *node) usage() Usage {
	var u Usage
	u.read(u.trace(n, place{inRoot: true}))
	for n.kind == jmespath.ASTSubexpression || n.kind == jmespath.ASTIndexExpression {
		n = n.children[0]
	}
	if n.kind == jmespath.ASTField && !n.holed {
		u.Required = []string{n.name}
	}
	return u
}

func (u *Usage) read(p place) {
	if p.inRoot {
		u.Paths = append(u.Paths, p.path)
	}
}

// trace follows a chain of keys from the current place. Whatever else takes a value reads it whole.
func (u *Usage) trace(n *node, current place) place {
	switch n.kind {
	case jmespath.ASTField:
		if n.holed {
			u.read(current)
			return place{}
		}
		return place{path: append(slices.Clip(current.path), n.name), inRoot: current.inRoot}
	case jmespath.ASTIdentity, jmespath.ASTCurrentNode:
		return current
	case jmespath.ASTSubexpression, jmespath.ASTIndexExpression, jmespath.ASTPipe:
		// The right side may ignore its input, but the left is evaluated all the same.
		left := u.trace(n.children[0], current)
		before := len(u.Paths)
		right := u.trace(n.children[1], left)
		if !right.inRoot && len(u.Paths) == before {
			u.read(left)
		}
		return right
	case jmespath.ASTIndex, jmespath.ASTSlice:
		u.read(current)
	case jmespath.ASTProjection, jmespath.ASTFilterProjection, jmespath.ASTValueProjection:
		u.read(u.trace(n.children[0], current))
		for _, perElement := range n.children[1:] {
			u.trace(perElement, place{})
		}
	case jmespath.ASTExpRef:
		u.trace(n.children[0], place{})
	default:
		u.Chance = u.Chance || n.call != nil && n.call.chance
		for _, child := range n.children {
			u.read(u.trace(child, current))
		}
	}
	return place{}
}
