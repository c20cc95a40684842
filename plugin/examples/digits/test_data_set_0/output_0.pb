
BprobabilitiesJ(Ô¯æ3fÝ2ÂjI7ý?QÎ)¹4Ö‘/ÁRÑ1–‹8»M5