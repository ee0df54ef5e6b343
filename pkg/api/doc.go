// Package api has Go types for the Kyverno kinds that Understudy reads, and the labels and
// annotations that it shares with Kyverno. The shipped CRDs are generated from these types.
package api
