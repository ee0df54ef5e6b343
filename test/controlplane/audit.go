package controlplane

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	auditPolicyFile = "audit-policy.yaml"
	auditLogFile    = "audit.log"

	// Each request is logged once: a watch when it opens, and any other when it has been answered.
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ["system:apiserver", ` + controllerManagerUser + `]}
- {level: Metadata, verbs: [watch], omitStages: [ResponseComplete]}
- {level: Metadata}
`
)

// Request is a call that the API server answered.
type Request struct {
	// Verb is RBAC's word, so that an apply is a "patch".
	Verb string
	// Resource is empty for discovery and other paths that are not resources.
	Group, Resource, Subresource string
	Namespace, Name              string
	URI                          string
	Code                         int
	// Time is when the request arrived, and Answered when its reply was complete.
	Time, Answered time.Time
}

// IsWrite is whether the request tried to change a stored object.
func (r Request) IsWrite() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb) &&
		r.Group != "authorization.k8s.io" && r.Group != "authentication.k8s.io" && !strings.Contains(r.URI, "dryRun=")
}

func (r Request) String() string { return fmt.Sprintf("%s %s: %d", r.Verb, r.URI, r.Code) }

// Mark is a position in the audit log. The zero Mark is its start.
type Mark int64

// AuditMark is the present end of the audit log.
func (c *ControlPlane) AuditMark() (Mark, error) {
	log, err := c.openAuditLog()
	if err != nil {
		return 0, err
	}
	defer log.Close()
	end, err := log.Seek(0, io.SeekEnd)
	return Mark(end), err
}

// Requests returns the calls that a user made after a mark, in the order in which they were
// answered. A call can be logged a moment after its client has the reply.
func (c *ControlPlane) Requests(user string, since Mark) ([]Request, error) {
	log, err := c.openAuditLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if _, err := log.Seek(int64(since), io.SeekStart); err != nil {
		return nil, err
	}
	var requests []Request
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			// What is left, if anything, is a line that is still being written.
			return requests, nil
		} else if err != nil {
			return nil, err
		}
		// A mark or a killed server can cut a line short, so only its last event is whole.
		start := bytes.LastIndex(line, []byte(`{"kind":"Event","apiVersion":"audit.k8s.io/`))
		if start < 0 || !bytes.Contains(line, []byte(user)) {
			continue
		}
		var event auditEvent
		if err := json.Unmarshal(line[start:], &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		if event.User.Username == user {
			requests = append(requests, event.request())
		}
	}
}

func (c *ControlPlane) openAuditLog() (*os.File, error) {
	if !c.options.Audit {
		return nil, errors.New("the control plane was started without Options.Audit")
	}
	return os.Open(c.path(auditLogFile))
}

// auditEvent is the part of an audit.k8s.io Event that Request needs.
type auditEvent struct {
	Verb, RequestURI         string
	User                     struct{ Username string }
	ObjectRef                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus           struct{ Code int }
	RequestReceivedTimestamp time.Time
	StageTimestamp           time.Time
}

func (e auditEvent) request() Request {
	return Request{
		Verb: e.Verb, URI: e.RequestURI, Code: e.ResponseStatus.Code,
		Group: e.ObjectRef.APIGroup, Resource: e.ObjectRef.Resource, Subresource: e.ObjectRef.Subresource,
		Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
		Time: e.RequestReceivedTimestamp, Answered: e.StageTimestamp,
	}
}
