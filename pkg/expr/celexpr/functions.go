package celexpr

import (
	"errors"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

// valueFunctions depend on nothing but their arguments.
func valueFunctions() []function {
	list := types.NewListType(types.DynType)
	return []function{
		hashFunction("md5", builtin.MD5),
		hashFunction("sha1", builtin.SHA1),
		hashFunction("sha256", builtin.SHA256),
		parserFunction("json.unmarshal", builtin.ParseJSON),
		parserFunction("yaml.parse", builtin.ParseYAML),
		parserFunction("x509.decode", func(text string) (any, error) { return builtin.DecodeX509(text) }),
		textFunction(types.BytesType, func(text string) (ref.Val, error) {
			packed, err := builtin.Gzip(text)
			return types.Bytes(packed), err
		}, "gzip.compress"),
		{
			names: []string{"gzip.decompress"}, signatures: []signature{{types.BytesType}}, result: types.StringType,
			run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
				text, err := builtin.Gunzip(args[0].(types.Bytes))
				return types.String(text), err
			},
		}, {
			names: []string{"json.marshal"}, signatures: []signature{{types.DynType}}, result: types.StringType,
			run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
				encoded, err := e.marshal(args[0])
				return types.String(encoded), err
			},
		}, {
			names: []string{"math.round"}, signatures: []signature{{types.DoubleType, types.IntType}}, result: types.DoubleType,
			run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
				return types.Double(builtin.Round(float64(args[0].(types.Double)), int(args[1].(types.Int)))), nil
			},
		}, {
			names: []string{"time.truncate"}, signatures: []signature{{types.TimestampType, types.DurationType}}, result: types.TimestampType,
			run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
				return types.Timestamp{Time: args[0].(types.Timestamp).Truncate(args[1].(types.Duration).Duration)}, nil
			},
		}, {
			names: []string{"time.toCron"}, signatures: []signature{{types.TimestampType}}, result: types.StringType,
			run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
				return types.String(builtin.TimeToCron(args[0].(types.Timestamp).Time)), nil
			},
		}, {
			names:      []string{"transform.listObjToMap", "listObjToMap"},
			signatures: []signature{{list, list, types.StringType, types.StringType}},
			result:     types.NewMapType(types.DynType, types.DynType), run: pairLists,
		},
	}
}

// textFunction is a function of one string.
func textFunction(result *types.Type, run func(text string) (ref.Val, error), names ...string) function {
	return function{
		names: names, signatures: []signature{{types.StringType}}, result: result,
		run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) { return run(str(args[0])) },
	}
}

func hashFunction(algorithm string, hash func(string) string) function {
	return textFunction(types.StringType, func(text string) (ref.Val, error) {
		return types.String(hash(text)), nil
	}, "hash."+algorithm, algorithm)
}

func parserFunction(functionName string, parse func(string) (any, error)) function {
	return function{
		names: []string{functionName}, signatures: []signature{{types.StringType}}, result: types.DynType,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			// Parsed data takes several times the memory of its text.
			if err := e.pay(sizeOf(args[0])); err != nil {
				return nil, err
			}
			parsed, err := parse(str(args[0]))
			if err != nil {
				return nil, err
			}
			value := parsedValue(parsed)
			return value, e.pay(weigh(value, MaxExpressionCost) * elementCost)
		},
	}
}

func serviceAccountFunction() function {
	return textFunction(accountType, func(username string) (ref.Val, error) {
		namespace, account := builtin.ServiceAccount(username)
		return adapter.NativeToValue(map[string]any{"Namespace": namespace, "Name": account}), nil
	}, "user.parseServiceAccount", "parseServiceAccount")
}

// pairLists maps a field of each object in one list to a field of the same place in another.
func pairLists(_ *Evaluation, args []ref.Val) (ref.Val, error) {
	size := sizeOf(args[0])
	if size != sizeOf(args[1]) {
		return nil, errors.New("the lists differ in length")
	}
	pairs := make(map[ref.Val]ref.Val, size)
	for i := range types.Int(size) {
		keyed, firstIsMap := args[0].(traits.Lister).Get(i).(traits.Mapper)
		valued, secondIsMap := args[1].(traits.Lister).Get(i).(traits.Mapper)
		if !firstIsMap || !secondIsMap {
			return nil, errors.New("the lists must hold objects")
		}
		key, found := keyed.Find(args[2])
		if !found || key.Type() != types.StringType {
			return nil, errors.New("the key field must be a string in every object")
		}
		if pairs[key], found = valued.Find(args[3]); !found {
			pairs[key] = types.NullValue
		}
	}
	return types.NewRefValMap(adapter, pairs), nil
}

// imageParts is the value of an image reference.
type imageParts struct{ registry, repository, identifier, tag, digest string }

func parseImage(text string) (ref.Val, error) {
	reference, err := builtin.ParseRegistryReference(text)
	if err != nil {
		return nil, err
	}
	parts := imageParts{
		registry:   reference.Context().RegistryStr(),
		repository: reference.Context().RepositoryStr(),
		identifier: reference.Identifier(),
	}
	if _, pinned := reference.(name.Digest); pinned {
		parts.digest = parts.identifier
	} else {
		parts.tag = parts.identifier
	}
	return opaque[imageParts]{imageType, parts}, nil
}

func imageFunctions() []function {
	method := func(methodName string, result *types.Type, part func(imageParts) ref.Val) function {
		return function{
			names: []string{methodName}, member: true, signatures: []signature{{imageType}}, result: result,
			run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
				return part(args[0].(opaque[imageParts]).value), nil
			},
		}
	}
	return []function{
		textFunction(imageType, parseImage, "image", "parseImageReference"),
		textFunction(types.BoolType, func(text string) (ref.Val, error) {
			_, err := parseImage(text)
			return types.Bool(err == nil), nil
		}, "isImage"),
		method("registry", types.StringType, func(i imageParts) ref.Val { return types.String(i.registry) }),
		method("repository", types.StringType, func(i imageParts) ref.Val { return types.String(i.repository) }),
		method("identifier", types.StringType, func(i imageParts) ref.Val { return types.String(i.identifier) }),
		method("tag", types.StringType, func(i imageParts) ref.Val { return types.String(i.tag) }),
		method("digest", types.StringType, func(i imageParts) ref.Val { return types.String(i.digest) }),
		method("containsDigest", types.BoolType, func(i imageParts) ref.Val { return types.Bool(i.digest != "") }),
	}
}
