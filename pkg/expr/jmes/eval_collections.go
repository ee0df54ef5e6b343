package jmes

import jmespath "github.com/kyverno/go-jmespath"

// collection evaluates the steps that take lists and objects apart, or build them.
func (e *evaluation) collection(n *node, current any) (any, error) {
	switch n.kind {
	case jmespath.ASTIndex:
		items, _ := current.([]any)
		i := n.index
		if i < 0 {
			i += len(items)
		}
		if i < 0 || i >= len(items) {
			return nil, nil
		}
		return items[i], nil
	case jmespath.ASTSlice:
		items, ok := current.([]any)
		if !ok {
			return nil, nil
		}
		return slice(items, n.slice[0], n.slice[1], n.slice[2]), nil
	case jmespath.ASTFlatten:
		return e.flatten(n, current)
	case jmespath.ASTMultiSelectList, jmespath.ASTMultiSelectHash:
		return e.multiSelect(n, current)
	default:
		return e.project(n, current)
	}
}

func slice(items []any, start, stop, stride *int) []any {
	step, low, high := 1, 0, len(items)
	if stride != nil {
		step = max(min(*stride, len(items)+1), -len(items)-1)
	}
	from, to := low, high
	if step < 0 {
		low, high = -1, len(items)-1
		from, to = high, low
	}
	bound := func(given *int, otherwise int) int {
		switch {
		case given == nil:
			return otherwise
		case *given < 0:
			return max(*given+len(items), low)
		default:
			return min(*given, high)
		}
	}
	from, to = bound(start, from), bound(stop, to)
	picked := []any{}
	for i := from; step > 0 && i < to || step < 0 && i > to; i += step {
		picked = append(picked, items[i])
	}
	return picked
}

func (e *evaluation) flatten(n *node, current any) (any, error) {
	left, err := e.quietly(n.children[0], current)
	items, ok := left.([]any)
	if !ok {
		return nil, err
	}
	flat := make([]any, 0, len(items))
	for _, item := range items {
		inner, nested := item.([]any)
		if !nested {
			flat = append(flat, item)
			continue
		}
		if err := e.spend(len(inner)); err != nil {
			return nil, err
		}
		flat = append(flat, inner...)
	}
	return flat, nil
}

func (e *evaluation) multiSelect(n *node, current any) (any, error) {
	if current == nil {
		return nil, nil
	}
	var err error
	if n.kind == jmespath.ASTMultiSelectList {
		items := make([]any, len(n.children))
		for i, child := range n.children {
			if items[i], err = e.orNull(child, current); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	fields := make(map[string]any, len(n.children))
	for _, pair := range n.children {
		key, err := e.key(pair)
		if err != nil {
			return nil, err
		}
		if fields[key], err = e.orNull(pair.children[0], current); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// project evaluates [*], [?filter] and .* alike.
func (e *evaluation) project(n *node, current any) (any, error) {
	evalLeft := e.quietly
	if n.kind == jmespath.ASTProjection {
		evalLeft = e.orNull
	}
	left, err := evalLeft(n.children[0], current)
	if err != nil {
		return nil, err
	}
	items, ok := left.([]any)
	if n.kind == jmespath.ASTValueProjection {
		var fields map[string]any
		fields, ok = left.(map[string]any)
		items = sortedValues(fields)
	}
	if !ok {
		return nil, nil
	}
	results := []any{}
	for _, item := range items {
		if n.kind == jmespath.ASTFilterProjection {
			keep, err := e.orNull(n.children[2], item)
			if err != nil {
				return nil, err
			}
			if !truthy(keep) {
				continue
			}
		}
		result, err := e.orNull(n.children[1], item)
		if err != nil {
			return nil, err
		}
		if result != nil {
			results = append(results, result)
		}
	}
	return results, nil
}
