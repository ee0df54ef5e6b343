package celexpr

import (
	"encoding/json"
	"errors"
	"net/http"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/world"
)

const defaultRandomPattern = "[0-9a-z]{8}"

// outsideFunctions reach beyond the cluster's objects. The value of an HTTP client is its CA bundle.
func outsideFunctions() []function {
	text := types.StringType
	return []function{{
		names: []string{"Get", "get"}, member: true,
		signatures: []signature{{httpType, text}, {httpType, text, stringMapType}},
		result:     types.DynType,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			return e.fetch(world.HTTPRequest{Method: http.MethodGet}, args[0], args[1], args[2:])
		},
	}, {
		names: []string{"Post", "post"}, member: true,
		signatures: []signature{{httpType, text, types.DynType}, {httpType, text, types.DynType, stringMapType}},
		result:     types.DynType,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			body, err := e.marshal(args[2])
			if err != nil {
				return nil, err
			}
			return e.fetch(world.HTTPRequest{Method: http.MethodPost, Body: body}, args[0], args[1], args[3:])
		},
	}, {
		names: []string{"Client", "client"}, member: true,
		signatures: []signature{{httpType, text}}, result: httpType,
		run: func(_ *Evaluation, args []ref.Val) (ref.Val, error) {
			return opaque[string]{httpType, str(args[1])}, nil
		},
	}, {
		names:      []string{"globalContext.Get", "globalContext.get"},
		signatures: []signature{{text}, {text, text}}, result: types.DynType,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			data, err := e.World.Global(e.ctx, str(args[0]), str(firstOf(args[1:])))
			if errors.Is(err, world.ErrNoEntry) {
				return types.NullValue, nil
			}
			return adapter.NativeToValue(data), err
		},
	}, {
		names:      []string{"image.GetMetadata", "image.getMetadata"},
		signatures: []signature{{text}}, result: types.DynType,
		run: imageMetadata,
	}, {
		names: []string{"time.now"}, chance: true,
		signatures: []signature{{}}, result: types.TimestampType,
		run: func(e *Evaluation, _ []ref.Val) (ref.Val, error) {
			return types.Timestamp{Time: e.World.Now().UTC()}, nil
		},
	}, {
		names: []string{"random.random", "random"}, chance: true,
		signatures: []signature{{}, {text}}, result: text,
		run: func(e *Evaluation, args []ref.Val) (ref.Val, error) {
			pattern := defaultRandomPattern
			if len(args) > 0 {
				pattern = str(args[0])
			}
			drawn, err := e.World.Random(pattern)
			return types.String(drawn), err
		},
	}}
}

func (e *Evaluation) marshal(value ref.Val) ([]byte, error) {
	converted, err := e.toJSON(value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(converted)
}

// fetch gives a reply that is a JSON object with statusCode added, and any other under body.
func (e *Evaluation) fetch(request world.HTTPRequest, client, url ref.Val, headers []ref.Val) (ref.Val, error) {
	if e.RefuseHTTP {
		return nil, errHTTPRefused
	}
	request.URL, request.CABundle, request.Header = str(url), client.(opaque[string]).value, http.Header{}
	if len(headers) > 0 {
		values, err := stringsOf(headers[0])
		if err != nil {
			return nil, err
		}
		for name, value := range values {
			request.Header.Set(name, value)
		}
	}
	if err := e.pay(outsideCallCost); err != nil {
		return nil, err
	}
	reply, err := e.World.Fetch(e.ctx, request)
	if err != nil {
		return nil, err
	}
	body, err := builtin.ParseJSON(string(reply.Body))
	if err != nil && json.Valid(reply.Body) {
		// It is JSON, but past a limit. To call it null would be to make an answer up.
		return nil, err
	}
	object, isObject := body.(map[string]any)
	if !isObject {
		object = map[string]any{"body": body}
	}
	fields := parsedFields(object)
	fields[types.String("statusCode")] = types.Int(reply.StatusCode)
	return types.NewRefValMap(adapter, fields), e.pay(len(reply.Body))
}

func imageMetadata(e *Evaluation, args []ref.Val) (ref.Val, error) {
	if err := e.pay(outsideCallCost); err != nil {
		return nil, err
	}
	image, err := e.World.Image(e.ctx, world.ImageRequest{Reference: str(args[0])})
	if err != nil {
		return nil, err
	}
	fields := map[string]any{
		"image": image.Reference, "resolvedImage": image.Resolved, "registry": image.Registry,
		"repository": image.Repository, "identifier": image.Identifier, "tag": image.Tag, "digest": image.Digest,
		"manifest": image.Manifest, "config": image.Config, "imageIndex": image.Index,
	}
	for key, value := range fields {
		if value == nil || value == "" {
			delete(fields, key)
		}
	}
	return parsedValue(fields), nil
}
