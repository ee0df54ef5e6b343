package classic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/expr/builtin"
	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/world"
)

// callSource is a call to the API server or to a service.
type callSource struct {
	compiler
	method    string
	url       *jmes.Text
	isService bool
	caBundle  *jmes.Text
	headers   []header
	body      []bodyField
	filter    *jmes.Expression
	// fallback stands in, as written, for the reply of a call that fails.
	fallback any
}

type header struct{ key, value *jmes.Text }

type bodyField struct {
	key   *jmes.Text
	value *jmes.Template
}

func (c compiler) call(spec *api.ContextAPICall, v variables) (source, error) {
	s := &callSource{compiler: c, method: cmp.Or(spec.Method, http.MethodGet), isService: spec.Service != nil, body: make([]bodyField, len(spec.Data))}
	if s.method != http.MethodGet && s.method != http.MethodPost {
		return nil, errors.New("method must be GET or POST")
	}
	if (spec.URLPath != "") == s.isService || s.isService && spec.Service.URL == "" {
		return nil, errors.New("it needs exactly one of urlPath and service.url")
	}
	fields := []textField{{"urlPath", spec.URLPath, &s.url}}
	if s.isService {
		fields = []textField{{"service.url", spec.Service.URL, &s.url}, {"service.caBundle", spec.Service.CABundle, &s.caBundle}}
		s.headers = make([]header, len(spec.Service.Headers))
		for i, h := range spec.Service.Headers {
			fields = append(fields, textField{"service.headers", h.Key, &s.headers[i].key}, textField{"service.headers", h.Value, &s.headers[i].value})
		}
	}
	var err error
	for i, item := range spec.Data {
		fields = append(fields, textField{"data", item.Key, &s.body[i].key})
		if s.body[i].value, err = v.template(&item.Value); err != nil {
			return nil, atIndex("data", i, err)
		}
	}
	if s.fallback, err = jmes.Decode(spec.Default); err != nil {
		return nil, at("default", err)
	}
	if s.filter, err = v.search(spec.JMESPath); err != nil {
		return nil, err
	}
	return s, v.texts(fields...)
}

func (s *callSource) load(ctx context.Context, scope jmes.Scope) (any, error) {
	pieces, err := s.url.Pieces(ctx, scope)
	if err != nil {
		return nil, err
	}
	request := world.HTTPRequest{Method: s.method, Authenticate: true}
	if request.URL, err = jmes.JoinURL(pieces); err != nil {
		return nil, at(s.url.String(), err)
	}
	if s.namespace != "" && (s.isService || !inNamespace(request.URL, s.namespace)) {
		return nil, at(s.url.String(), world.ErrConfined)
	}
	if err := s.fill(ctx, scope, &request); err != nil {
		return nil, err
	}
	reply, err := s.send(ctx, scope.World(), request)
	switch {
	case err == nil:
		return search(ctx, scope, s.filter, reply)
	case s.fallback != nil && !errors.Is(err, world.ErrConfined) && ctx.Err() == nil:
		return s.fallback, nil
	}
	return nil, s.url.Conceal(err, pieces)
}

// inNamespace is whether a path of the API server lies under a namespace, as the server would read it.
func inNamespace(address, namespace string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "" || parsed.Host != "" {
		return false
	}
	segments := strings.Split(path.Clean("/" + parsed.Path)[1:], "/")
	start, known := map[string]int{"api": 2, "apis": 3}[segments[0]]
	return known && len(segments) > start+1 && segments[start] == "namespaces" && segments[start+1] == namespace
}

func (s *callSource) fill(ctx context.Context, scope jmes.Scope, request *world.HTTPRequest) (err error) {
	if s.method == http.MethodPost {
		body := make(map[string]any, len(s.body))
		for i, field := range s.body {
			key, err := field.key.Render(ctx, scope)
			if err == nil {
				body[key], err = field.value.Render(ctx, scope)
			}
			if err != nil {
				return atIndex("data", i, err)
			}
		}
		if request.Body, err = json.Marshal(body); err != nil {
			return errors.New("data: it has no JSON form")
		}
	}
	if !s.isService {
		return nil
	}
	request.Header = http.Header{}
	for i, h := range s.headers {
		key, keyErr := h.key.Render(ctx, scope)
		value, valueErr := h.value.Render(ctx, scope)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return atIndex("service.headers", i, err)
		}
		request.Header.Add(key, value)
	}
	if request.Body != nil && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", "application/json")
	}
	request.CABundle, err = s.caBundle.Render(ctx, scope)
	return at("service.caBundle", err)
}

func (s *callSource) send(ctx context.Context, reader world.Reader, request world.HTTPRequest) (any, error) {
	if !s.isService {
		return reader.Call(ctx, request.Method, request.URL, request.Body)
	}
	reply, err := reader.Fetch(ctx, request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode < http.StatusOK || reply.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("the service answered with status %d", reply.StatusCode)
	}
	value, err := builtin.ParseJSON(string(reply.Body))
	return value, at("the service's reply", err)
}
