// Package model tests the controller's promises from outside, on a real API server.
//
// A history is a seeded list of changes to policies, triggers, sources and targets, in rounds. A
// batch of histories shares one cluster and one controller. In each round they all make their
// changes while faults come and go; the controller then has to bring the cluster to a state that
// the model allows, and the audit log has to show a reason for each of its writes and deletes.
//
// These variables set the size of a run:
//
//	                  default   SOAK=1
//	MODEL_SEED        1         1        seed of the first history, and of the faults
//	MODEL_HISTORIES   16        500      shared between the two ways to run
//	MODEL_FAULTS      24        1000     the least number to inject; 0 for none
//	MODEL_CLUSTERS    1         2        clusters for each way to run
//	MODEL_BATCH       8         25       histories at a time, in each cluster
//	MODEL_ROUNDS      4         6        rounds in a history
//	MODEL_CHURN       5s        1h       length of TestChurnLeaksNothing; from 1m, in both ways to run
//
// A seed fixes a history's steps, but not how they interleave with the controller's. To play one
// history again, in both ways to run:
//
//	MODEL_SEED=17 MODEL_HISTORIES=1 go test ./test/model -run TestHistories -v
//
// A failure prints the history's steps among the faults and the controller's writes. With -artifacts
// the controller's logs are kept too.
package model
