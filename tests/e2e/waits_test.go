package e2e

import (
	"fmt"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// awaitPage waits until a request gets a page that is wanted.
func (s *scene) awaitPage(request testbed.Request, wanted func(testbed.Page) bool) {
	s.t.Helper()
	s.await(func() error {
		page, err := s.Fetch(s.ctx, request)
		if err == nil && !wanted(page) {
			err = fmt.Errorf("the page is %+v", page)
		}
		return err
	})
}

// awaitMorePages waits for twenty more requests, so that a report covers what came after the last change too.
func (s *scene) awaitMorePages(traffic *testbed.Traffic) {
	s.t.Helper()
	sent := func() int {
		report := traffic.Report()
		return report.Served + len(report.Failures)
	}
	goal := sent() + 20
	s.await(func() error {
		if missing := goal - sent(); missing > 0 {
			return fmt.Errorf("%d requests are still to come", missing)
		}
		return nil
	})
}

// awaitSweeps waits until the controller has read the LBUs that many more times, and so had the chance to do harm.
func (s *scene) awaitSweeps(count int) { s.awaitCalls("ReadLoadBalancers", count) }

// awaitCalls waits for that many more calls of an action.
func (s *scene) awaitCalls(action string, more int) {
	s.t.Helper()
	goal := len(s.Cloud.Calls().Of(action)) + more
	s.await(func() error {
		if missing := goal - len(s.Cloud.Calls().Of(action)); missing > 0 {
			return fmt.Errorf("%d calls of %s are still to come", missing, action)
		}
		return nil
	})
}
