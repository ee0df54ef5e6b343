package api

import "k8s.io/apimachinery/pkg/runtime"

// APICall is a call to the API server (URLPath) or to a service.
type APICall struct {
	URLPath string `json:"urlPath,omitempty"`
	// Method is GET, which is the default, or POST.
	Method string `json:"method,omitempty"`
	// Data are the fields of a POST's JSON body.
	Data    []CallData   `json:"data,omitempty"`
	Service *ServiceCall `json:"service,omitempty"`
}

// CallData is one field of a call's body.
type CallData struct {
	Key   string               `json:"key"`
	Value runtime.RawExtension `json:"value"`
}

// ServiceCall addresses a service outside the API server.
type ServiceCall struct {
	URL      string       `json:"url"`
	CABundle string       `json:"caBundle,omitempty"`
	Headers  []HTTPHeader `json:"headers,omitempty"`
}

// HTTPHeader is one header of a service call.
type HTTPHeader struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}
