// Package e2e tests the controller's binary from outside, on real API servers and under the shipped
// RBAC. Beside Kyverno, the tests make the UpdateRequests that its admission controller would.
//
// Most tests share one controller for each way to run, and keep apart by a name of their own that
// their YAML spells $id. Tests that stop the controller, or need other flags, take turns on a third
// cluster.
package e2e
