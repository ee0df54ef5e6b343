package celexpr

import (
	"fmt"
	"regexp"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// What one unit of cost buys, and what dearer things cost.
const (
	bytesBuiltPerUnit  = 4
	bytesReadPerUnit   = 32
	comparisonsPerUnit = 16

	elementCost     = 4
	mapCost         = 60
	clusterCallCost = 200
	outsideCallCost = 10_000
	// interruptEvery is how much is spent between two looks at the context.
	interruptEvery = 1_000
)

var (
	errExpressionCost = fmt.Errorf("the expression costs more than the limit of %d", MaxExpressionCost)
	errEvaluationCost = fmt.Errorf("the policy's expressions together cost more than the limit of %d", MaxEvaluationCost)
	errValueSize      = fmt.Errorf("a value is larger than the limit of %d bytes", MaxValueSize)
	errListSize       = fmt.Errorf("a list is longer than the limit of %d elements", MaxListSize)
)

// spend is false once the evaluation has halted. That is final, so that || cannot hide it.
func (e *Evaluation) spend(cost int) bool {
	before := e.totalCost
	e.totalCost += cost
	e.expressionCost += cost
	switch {
	case e.halted != nil:
	case e.expressionCost > MaxExpressionCost:
		e.halted = fail(errExpressionCost)
	case e.totalCost > MaxEvaluationCost:
		e.halted = fail(errEvaluationCost)
	case before/interruptEvery != e.totalCost/interruptEvery && e.ctx.Err() != nil:
		e.halted = fail(e.ctx.Err())
	}
	return e.halted == nil
}

// pay is spend for the body of a function.
func (e *Evaluation) pay(cost int) error {
	if !e.spend(cost) {
		return e.halted
	}
	return nil
}

// admit checks the size of a call's result, and pays for it if the call built it.
func (e *Evaluation) admit(result ref.Val, built builds) bool {
	size := sizeOf(result)
	switch result.(type) {
	case types.String, types.Bytes:
		if size > MaxValueSize {
			e.halted = fail(errValueSize)
		} else if built != buildsNothing {
			return e.spend(size / bytesBuiltPerUnit)
		}
	case traits.Lister:
		if size > MaxListSize {
			e.halted = fail(errListSize)
		} else if built == buildsAnything {
			return e.spend(size * elementCost)
		}
	}
	return e.halted == nil
}

// builds is which of a function's results are new, and so take memory.
type builds uint8

const (
	buildsNothing builds = iota
	buildsText
	buildsAnything
)

// price is what a function costs: before it runs for its work, and afterwards for its result. Where
// the result can be far larger than the arguments, the first part covers that too.
type price struct {
	before func(args []ref.Val) int
	builds builds
}

func priceOf(function string) price {
	switch function {
	case loopFunction, "dyn", "type", "first", "last", "value", "hasValue", "optional.of", "optional.ofNonZeroValue",
		"cel.@mapInsert", "globalContext.Get", "globalContext.get", "generator.Apply", "generator.apply":
		return price{before: func([]ref.Val) int { return 0 }}
	case operators.Add, "size", "slice", "startsWith", "endsWith":
		// Lists are joined and sliced without looking into their elements.
		return price{before: costOfText, builds: buildsText}
	case operators.Equals, operators.NotEquals:
		return price{before: costOfEquality}
	case operators.In:
		return price{before: costOfMembership}
	case "distinct", "sets.contains", "sets.equivalent", "sets.intersects":
		return price{before: costOfPairs, builds: buildsAnything}
	case "matches", "find", "regex.extract", "indexOf", "lastIndexOf":
		return price{before: costOfSearch, builds: buildsAnything}
	case "findAll", "regex.extractAll", "regex.replace":
		return price{before: costOfAllMatches}
	case "replace":
		return price{before: costOfReplace}
	case "split":
		return price{before: costOfSplit}
	case "join", "format", "flatten", "json.encode":
		return price{before: costOfGathering, builds: buildsAnything}
	}
	return price{before: costOfReading, builds: buildsAnything}
}

func costOfMap(entries int) int { return max(mapCost, 2*elementCost*entries) }

func costOfReading(args []ref.Val) (cost int) {
	for _, arg := range args {
		cost += weigh(arg, MaxExpressionCost)
	}
	return cost
}

func costOfText(args []ref.Val) (cost int) {
	for _, arg := range args {
		cost += len(str(arg)) / bytesReadPerUnit
	}
	return cost
}

func costOfEquality(args []ref.Val) int {
	if sizeOf(args[0]) != sizeOf(args[1]) {
		return 0
	}
	return weigh(args[0], MaxExpressionCost)
}

func costOfMembership(args []ref.Val) int {
	cost := weigh(args[0], MaxExpressionCost)
	if _, isList := args[1].(traits.Lister); isList {
		cost += (1 + cost) * sizeOf(args[1]) / comparisonsPerUnit
	}
	return cost
}

func costOfPairs(args []ref.Val) int {
	cost := costOfReading(args)
	return cost + cost*min(sizeOf(args[0]), sizeOf(args[len(args)-1]))/comparisonsPerUnit
}

func costOfSearch(args []ref.Val) int {
	cost := costOfReading(args)
	for _, arg := range args[1:] {
		cost += (1 + len(str(args[0]))) * len(str(arg)) / bytesReadPerUnit
	}
	return cost
}

// costOfAllMatches counts the matches first. Each is kept or replaced, and every group that a
// replacement refers to can repeat the whole text.
func costOfAllMatches(args []ref.Val) int {
	cost := costOfSearch(args)
	pattern, err := regexp.Compile(str(args[1]))
	if err != nil || cost > MaxExpressionCost {
		return cost
	}
	text, replacement, matches := str(args[0]), str(firstOf(args[2:])), 0
	pattern.ReplaceAllStringFunc(text, func(string) string {
		matches++
		return ""
	})
	built := matches*len(replacement) + len(text)*(1+strings.Count(replacement, `\`))
	return cost + matches*elementCost*(2+pattern.NumSubexp()) + built/bytesBuiltPerUnit
}

func costOfReplace(args []ref.Val) int {
	count := strings.Count(str(args[0]), str(args[1]))
	return (len(str(args[0])) + count*len(str(args[2]))) / bytesBuiltPerUnit
}

func costOfSplit(args []ref.Val) int {
	return costOfText(args) + strings.Count(str(args[0]), str(args[1]))*elementCost
}

func costOfGathering(args []ref.Val) int {
	separators := 0
	if len(args) > 1 {
		separators = sizeOf(args[0]) * len(str(args[1]))
	}
	return (costOfReading(args)*bytesReadPerUnit + separators) / bytesBuiltPerUnit
}

// sizeOf is the bytes of a string, or the elements of a list or map.
func sizeOf(value ref.Val) int {
	switch value := value.(type) {
	case types.String:
		return len(value)
	case traits.Sizer:
		size, _ := value.Size().(types.Int)
		return int(size)
	}
	return 0
}

// weigh is the cost of reading all of a value. It gives up past a limit, because a list that holds
// another list twice, and so on, is far larger to read than it was to build.
func weigh(value ref.Val, limit int) (cost int) {
	switch value := value.(type) {
	case types.String, types.Bytes:
		return sizeOf(value) / bytesReadPerUnit
	case *types.Optional:
		if value.HasValue() {
			return weigh(value.GetValue(), limit)
		}
	case traits.Mapper:
		for keys := value.Iterator(); cost <= limit && keys.HasNext() == types.True; {
			key := keys.Next()
			cost += elementCost + weigh(key, limit) + weigh(value.Get(key), limit-cost)
		}
	case traits.Lister:
		for i, size := 0, sizeOf(value); cost <= limit && i < size; i++ {
			cost += 1 + weigh(value.Get(types.Int(i)), limit-cost)
		}
	}
	return cost
}
