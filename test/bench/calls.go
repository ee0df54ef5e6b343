package main

import (
	"path"
	"strings"

	"github.com/understudy/understudy/test/controlplane"
)

// calls counts requests, failed ones included. Those for the Lease are left out.
type calls struct {
	Writes int `json:"writes"`
	// Bookkeeping is the writes to a policy's status, to the controller's own ConfigMap and to the
	// clone source, which Kyverno's admission controller needs labelled.
	Bookkeeping int `json:"bookkeeping,omitempty"`
	// Reads is every call that stores nothing: gets, lists, watches, discovery and access reviews.
	Reads int `json:"reads"`
	// ByKind counts them all by verb and resource.
	ByKind map[string]int `json:"callsByKind,omitempty"`
}

func countCalls(requests []controlplane.Request) calls {
	count := calls{ByKind: map[string]int{}}
	for _, r := range requests {
		switch {
		case r.Resource == "leases":
			continue
		case !r.IsWrite():
			count.Reads++
		case r.Name == stateConfigMap, r.Namespace == homeNamespace && r.Name == sourceName,
			strings.HasSuffix(r.Resource, "policies") && r.Subresource == "status":
			count.Bookkeeping++
		default:
			count.Writes++
		}
		count.ByKind[strings.TrimSpace(r.Verb+" "+path.Join(r.Resource, r.Subresource))]++
	}
	return count
}
