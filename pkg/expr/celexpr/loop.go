package celexpr

import (
	"cmp"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// meterLoops passes the range of every comprehension through startLoop, with the cost of one turn.
func meterLoops(tree *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) {
		if node.Kind() != ast.ComprehensionKind {
			return
		}
		loop := node.AsComprehension()
		id += 2
		turn := factory.NewLiteral(id, types.Int(costOfTurn(loop.LoopStep())))
		node.SetKindCase(factory.NewComprehensionTwoVar(node.ID(), factory.NewCall(id+1, loopFunction, loop.IterRange(), turn),
			loop.IterVar(), loop.IterVar2(), loop.AccuVar(), loop.AccuInit(), loop.LoopCondition(), loop.LoopStep(), loop.Result()))
	}))
}

// costOfTurn covers the steps that are not calls, which pay for themselves.
func costOfTurn(body ast.Expr) (cost int) {
	ast.PreOrderVisit(body, ast.NewExprVisitor(func(node ast.Expr) {
		switch node.Kind() {
		case ast.MapKind:
			cost += costOfMap(node.AsMap().Size())
		case ast.StructKind:
			cost += costOfMap(len(node.AsStruct().Fields()))
		case ast.ListKind:
			cost += elementCost * (1 + node.AsList().Size())
		case ast.CallKind, ast.LiteralKind:
		default:
			cost++
		}
	}))
	return cost
}

// startLoop pays for a whole loop before it begins, and makes one over a map go by sorted keys.
func startLoop(e *Evaluation, args []ref.Val) (ref.Val, error) {
	size := sizeOf(args[0])
	if err := e.pay(size * int(args[1].(types.Int))); err != nil {
		return nil, err
	}
	entries, isMap := args[0].(traits.Mapper)
	if !isMap {
		return args[0], nil
	}
	keys := make([]ref.Val, 0, size)
	for it := entries.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, compareKeys)
	return sortedMap{Mapper: entries, keys: types.NewRefValList(adapter, keys)}, nil
}

func compareKeys(a, b ref.Val) int {
	if comparer, ordered := a.(traits.Comparer); ordered && a.Type() == b.Type() {
		order, _ := comparer.Compare(b).(types.Int)
		return int(order)
	}
	return cmp.Compare(a.Type().TypeName(), b.Type().TypeName())
}

type sortedMap struct {
	traits.Mapper
	keys traits.Lister
}

func (m sortedMap) Iterator() traits.Iterator { return m.keys.Iterator() }
