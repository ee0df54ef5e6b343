package world

import (
	"errors"
	"net/http"
)

var (
	// ErrNoEntry means that no GlobalContextEntry has the name.
	ErrNoEntry = errors.New("no such GlobalContextEntry")
	// ErrConfined means that a namespaced policy reached outside its namespace. A context entry's
	// default does not cover it.
	ErrConfined = errors.New("a namespaced policy is confined to its namespace")
)

// HTTPRequest is a call to a service.
type HTTPRequest struct {
	Method   string
	URL      string
	Header   http.Header
	Body     []byte
	CABundle string
	// Authenticate sends the controller's scoped token, unless Header has an Authorization.
	Authenticate bool
}

// HTTPReply is a service's answer.
type HTTPReply struct {
	StatusCode int
	Body       []byte
}

// ImageRequest names an image and the credentials to read it with.
type ImageRequest struct {
	Reference string
	// Secrets name image pull Secrets.
	Secrets       []string
	Providers     []string
	AllowInsecure bool
}

// Image is what a registry knows of an image. Manifest, Index and Config are JSON.
type Image struct {
	Reference  string
	Resolved   string
	Registry   string
	Repository string
	Identifier string
	Tag        string
	Digest     string
	Manifest   any
	Index      any
	Config     any
}
