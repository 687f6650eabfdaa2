"""The planner's internals for views that join tables to a main table. The runtime sees only `JoinPlan`."""
