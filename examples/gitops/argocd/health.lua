-- Argo CD's health check for every Geminga kind. It gives the verdicts that kstatus does.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the operator has yet to see this version" }
end

local holds, reason = {}, "the operator has yet to report"
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" then
    holds[condition.type] = condition.message
  elseif condition.type == "Ready" then
    reason = condition.message
  end
end

if holds.Stalled then
  return { status = "Degraded", message = holds.Stalled }
end
if holds.Ready then
  return { status = "Healthy", message = holds.ErasurePending or holds.Ready }
end
return { status = "Progressing", message = reason }
