// Package model tests the load balancer controller in virtual time.
//
// The real controller and the real cloud client run in-process, with their default periods, against the in-memory
// simulator and a small stand-in for the API server. An hour takes milliseconds, so this is the place for whatever
// needs many cases: every fault, every point of a crash, random histories.
// tests/e2e shows the same behaviour through the real binary and a real API server.
package model
