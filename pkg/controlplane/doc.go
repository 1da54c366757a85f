// Package controlplane keeps the kube-api endpoint reachable. The endpoint is an LBU or a floating public IP.
//
// Start reading at reconcile, in reconcile.go. It runs these stages, and each is in the files of its name:
//
//   - observe reads the cloud and the Nodes.
//   - resolve finds the endpoint and the control planes, and decides where the endpoint should lead.
//   - diff checks every network path, and plans the steps that repair it.
//   - filter chooses the steps that may be made now.
//   - apply makes them.
//   - report turns the result into conditions, logs and metrics.
//
// Resolve, diff and filter are pure. There is no build stage, because the flags are all that the user asks for.
// Beside the stages, a monitor probes the API servers and hands its facts to resolve.
//
// The controller and the guard run the same reconcile. Survey runs the same stages, and stops before apply.
// Guard.Create first makes the LBU, with a short pipeline of its own in create.go.
package controlplane
